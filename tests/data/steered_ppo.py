"""Pendulums under a real runner. Usage: LIBRARY FOLDER ITERATIONS [plain]. It prints a digest of all rewards."""

import hashlib
import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch

import dex_isaac_mcp

library, folder, iterations = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
torch.manual_seed(0)
torch.set_num_threads(1)
seen = hashlib.sha256()


class Counted(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        seen.update(np.float64(result[1]).tobytes())
        return result


def make():
    return Counted(gymnasium.make("Pendulum-v1", max_episode_steps=20))


envs = gymnasium.vector.SyncVectorEnv([make] * 4, autoreset_mode="SameStep")
if sys.argv[4:] != ["plain"]:
    envs = dex_isaac_mcp.wrap(envs, folder)


def on_rsl_rl():
    from rsl_rl.runners import OnPolicyRunner
    from tensordict import TensorDict

    class Batch:
        num_envs, num_actions, device, cfg = 4, 1, "cpu", None

        def get_observations(self):
            return TensorDict({"policy": torch.tensor(envs._observations)}, [4])

        def step(self, actions):
            _, rewards, _, truncated, _ = envs.step(actions.numpy())
            return self.get_observations(), torch.tensor(rewards).float(), torch.tensor(truncated).long(), {}

    envs.reset(seed=0)
    config = {"num_steps_per_env": 10, "save_interval": 10**6, "algorithm": {"class_name": "PPO", "rnd_cfg": None}}
    config["algorithm"] |= {"num_learning_epochs": 1, "num_mini_batches": 2, "schedule": "adaptive"}
    if "models" in {path.name for path in Path(sys.modules["rsl_rl"].__file__).parent.iterdir()}:
        network = {"class_name": "MLPModel", "hidden_dims": [8], "obs_normalization": True}
        config |= {"actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}}, "critic": network}
        config["obs_groups"] = {"actor": ["policy"], "critic": ["policy"]}
    else:
        config["policy"] = {"class_name": "ActorCritic", "actor_hidden_dims": [8], "critic_hidden_dims": [8]}
        config["policy"]["actor_obs_normalization"] = True
        config["obs_groups"] = {"policy": ["policy"], "critic": ["policy"]}
    runner = OnPolicyRunner(Batch(), config, str(folder))
    return runner, lambda: runner.learn(iterations)


def on_skrl():
    from skrl.envs.wrappers.torch import wrap_env
    from skrl.utils.runner.torch import Runner

    source = "OBSERVATIONS" if sys.modules["skrl"].__version__ >= "2" else "STATES"
    network = [{"name": "net", "input": source, "layers": [8], "activations": "elu"}]
    models = {
        "separate": True,
        "policy": {"class": "GaussianMixin", "network": network, "output": "ACTIONS"},
        "value": {"class": "DeterministicMixin", "network": network, "output": "ONE"},
    }
    agent = {"class": "PPO", "rollouts": 10, "learning_epochs": 1, "learning_rate_scheduler": "KLAdaptiveLR"}
    agent["experiment"] = {"directory": str(folder.parent), "experiment_name": folder.name, "checkpoint_interval": 0}
    trainer = {"class": "SequentialTrainer", "timesteps": 10 * iterations, "disable_progressbar": True}
    config = {"seed": 0, "models": models, "memory": {"class": "RandomMemory", "memory_size": -1}}
    envs.reset(seed=0)
    runner = Runner(wrap_env(envs), {**config, "agent": agent, "trainer": trainer})
    return runner, runner.run


runner, train = on_rsl_rl() if library == "rsl_rl" else on_skrl()
if sys.argv[4:] != ["plain"]:
    envs.attach_runner(runner)
train()
print("rewards", seen.hexdigest())
