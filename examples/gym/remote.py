"""Does the same as local.py, with the env on a server.

Start one with `dex-isaac env serve --env CartPole-v1`. If it has a key, put that in GYM_API_KEY.
"""

import os

from dex_isaac_mcp.gym import GymMCPClient

url = os.environ.get("GYM_SERVER_URL", "http://127.0.0.1:8000")
env = GymMCPClient("CartPole-v1", mode="remote", gym_server_url=url)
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
