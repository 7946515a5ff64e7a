"""Trains skrl's PPO on CartPole, in this process or, with GYM_MODE=remote, on a server. Needs the 'train' extra."""

from typing import Any

import torch
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.resources.preprocessors.torch import RunningStandardScaler
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model
from torch.optim.lr_scheduler import LinearLR

from dex_isaac_mcp.gym import GymMCPClient, GymMCPVectorEnv

TASK = "CartPole-v1"
ENVS = 16
ROLLOUT = 64  # Steps of each env between updates.
STEPS = 60 * ROLLOUT
EPOCHS = 10
EPISODES = 20  # In the final evaluation.


def train() -> Any:
    """Train a policy, and return its network."""
    with GymMCPVectorEnv(TASK, ENVS, autoreset_mode="SameStep") as envs:
        env = wrap_env(envs, "gymnasium", verbose=False)
        spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": env.device}
        layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [64, 64], "activations": "tanh"}]
        models = {
            "policy": categorical_model(**spaces, network=layers, output="ACTIONS"),
            "value": deterministic_model(**spaces, network=layers, output="ONE"),
        }
        # With a constant rate and skrl's clipping of values, most seeds end far below 500.
        decay = {"start_factor": 1.0, "end_factor": 0.0, "total_iters": EPOCHS * STEPS // ROLLOUT}
        settings = {
            "rollouts": ROLLOUT,
            "learning_epochs": EPOCHS,
            "mini_batches": 4,
            "learning_rate": 1e-3,
            "learning_rate_scheduler": LinearLR,
            "learning_rate_scheduler_kwargs": decay,
            "value_clip": 0.0,
            "value_preprocessor": RunningStandardScaler,
            "value_preprocessor_kwargs": {"size": 1},
            "time_limit_bootstrap": True,
            "experiment": {"write_interval": 0, "checkpoint_interval": 0},
        }
        memory = RandomMemory(memory_size=ROLLOUT, num_envs=ENVS, device=env.device)
        agent = PPO(models=models, memory=memory, cfg=settings, **spaces)
        trainer_settings = {
            "timesteps": STEPS,
            "headless": True,
            "disable_progressbar": True,
            "close_environment_at_exit": False,
        }
        SequentialTrainer(env=env, agents=agent, cfg=trainer_settings).train()
    return models["policy"].cpu()


def main() -> None:
    set_seed(0)
    policy = train()
    total = 0.0
    with GymMCPClient(TASK) as env, torch.no_grad():
        for seed in range(1000, 1000 + EPISODES):
            observation, _ = env.reset(seed=seed)
            terminated = truncated = False
            while not (terminated or truncated):
                logits, _ = policy.compute({"observations": torch.as_tensor(observation[None])})
                observation, reward, terminated, truncated, _ = env.step(int(logits.argmax()))
                total += reward
        print(f"{env.mode}: mean return {total / EPISODES:g}")


if __name__ == "__main__":
    main()
