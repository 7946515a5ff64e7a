"""Uses `with` to close an env, even after an error. On a server, that makes room for another env at once."""

from dex_isaac_mcp.gym import GymMCPClient

with GymMCPClient("CartPole-v1", render_mode="rgb_array") as env:
    env.reset(seed=0)
    env.step(env.action_space.sample())
    print(f"A picture of {env} has the shape {env.render().shape}.")
