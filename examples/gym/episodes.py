"""Plays episodes with random actions, in this process or on a server."""

import argparse

from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit

from dex_isaac_mcp.gym import GymMCPClient

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--env", default="CartPole-v1")
parser.add_argument("--mode", choices=["local", "remote"], help="Where the env runs. Default: GYM_MODE, or local.")
parser.add_argument("--url", help="The server's URL. Default: GYM_SERVER_URL. Its key is read from GYM_API_KEY.")
parser.add_argument("--episodes", type=int, default=3)
parser.add_argument("--steps", type=int, default=1000, help="The most steps in one episode.")
flags = parser.parse_args()

client = GymMCPClient(flags.env, flags.mode, gym_server_url=flags.url)
with RecordEpisodeStatistics(TimeLimit(client, flags.steps)) as env:
    env.action_space.seed(0)
    for number in range(flags.episodes):
        _, info = env.reset(seed=number)
        while "episode" not in info:
            *_, info = env.step(env.action_space.sample())
        print(f"episode {number + 1}: return {info['episode']['r']:g} in {info['episode']['l']} steps")
