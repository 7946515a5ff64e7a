"""Loads an exported agent into skrl 1.4, as Isaac Lab 2.3.2's scripts do, and trains it for one iteration on noise.

Usage: AGENT.yaml CHECKPOINT OBSERVATIONS.npy ACTIONS FOLDER. It saves the loaded policy's actions, and a checkpoint.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import skrl
import torch
import yaml
from skrl.envs.wrappers.torch import wrap_env
from skrl.utils.runner.torch import Runner

assert skrl.__version__ == "1.4.3"
config_file, checkpoint, observations_file, actions, folder = sys.argv[1:]
observations = torch.tensor(np.load(observations_file))
count = len(observations)
env = SimpleNamespace(
    num_envs=count,
    device="cpu",
    single_observation_space={"policy": gymnasium.spaces.Box(-np.inf, np.inf, observations.shape[1:])},
    single_action_space=gymnasium.spaces.Box(-np.inf, np.inf, (int(actions),)),
    reset=lambda: ({"policy": observations}, {}),
    step=lambda _: ({"policy": observations}, torch.rand(count), *torch.zeros(2, count, dtype=torch.bool), {}),
)
env.unwrapped = env
config = yaml.safe_load(Path(config_file).read_text())
config["trainer"] |= {"timesteps": config["agent"]["rollouts"], "close_environment_at_exit": False}
config["agent"]["experiment"]["directory"] = folder
runner = Runner(wrap_env(env, "isaaclab"), config)
runner.agent.load(checkpoint)
np.save(f"{folder}/actions.npy", runner.agent.act(observations, 0, 0)[-1]["mean_actions"].detach().numpy())
runner.run()
runner.agent.save(f"{folder}/trained.pt")
