"""Balances CartPole for one episode, in this process."""

from dex_isaac_mcp.gym import GymMCPClient

env = GymMCPClient("CartPole-v1", mode="local")
observation, info = env.reset(seed=0)
steps = 0
is_over = False
while not is_over:
    is_falling_right = observation[2] + observation[3] > 0
    observation, reward, terminated, truncated, info = env.step(int(is_falling_right))
    steps += 1
    is_over = terminated or truncated
env.close()
print(f"The pole stood for {steps} steps.")
