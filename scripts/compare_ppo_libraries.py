#!/usr/bin/env python3
"""Time one iteration of PPO in skrl and in rsl_rl, at the sizes of Velocity, on random data and with no physics.

Run it with a Python that has both, such as that of .ci/install-isaaclab, and with this repository on PYTHONPATH.
"""

from collections.abc import Callable
from statistics import median
from types import SimpleNamespace

import torch
from benchmarks.timing import seconds
from gymnasium.spaces import Box
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

from dex_isaac_mcp.tasks.velocity import velocity_task
from dex_isaac_mcp.train.ppo.agent import make_agent

TASK = velocity_task()
AGENT, ENVS = TASK.agent, TASK.num_envs
OBSERVATIONS, ACTIONS = 50, 12  # Those of a quadruped.
ROUNDS = 30
SEEN, REWARDS, DONES = torch.randn(ENVS, OBSERVATIONS), torch.randn(ENVS, 1), torch.zeros(ENVS, 1, dtype=torch.bool)


def skrl_iteration() -> Callable[[], None]:
    env = SimpleNamespace(observation_space=Box(-9, 9, (OBSERVATIONS,)), action_space=Box(-9, 9, (ACTIONS,)))
    agent, clock = make_agent(AGENT, env, ENVS, "cpu"), {"timestep": 0, "timesteps": 0}
    agent.enable_training_mode(True)
    transition = {"observations": SEEN, "next_observations": SEEN, "states": None, "next_states": None, "infos": {}}
    transition |= {"rewards": REWARDS, "terminated": DONES, "truncated": DONES}

    def iterate() -> None:
        for _ in range(AGENT.rollouts):
            with torch.no_grad():
                agent.record_transition(actions=agent.act(SEEN, None, **clock)[0], **transition, **clock)
            agent.post_interaction(**clock)

    return iterate


def rsl_rl_iteration() -> Callable[[], None]:
    seen, groups = TensorDict({"policy": SEEN}, [ENVS]), {"actor": ["policy"], "critic": ["policy"]}
    network = {"hidden_dims": AGENT.hidden, "activation": "swish", "obs_normalization": True}
    ppo = PPO(
        MLPModel(seen, groups, "actor", ACTIONS, distribution_cfg={"class_name": "GaussianDistribution"}, **network),
        MLPModel(seen, groups, "critic", 1, **network),
        RolloutStorage("rl", ENVS, AGENT.rollouts, seen, [ACTIONS]),
        num_learning_epochs=AGENT.learning_epochs,
        num_mini_batches=AGENT.mini_batches,
        use_clipped_value_loss=False,
        schedule="fixed",
    )
    ppo.optimizer.param_groups[0]["fused"] = True  # As ours is.

    def iterate() -> None:
        with torch.inference_mode():
            for _ in range(AGENT.rollouts):
                ppo.act(seen)
                ppo.process_env_step(seen, REWARDS[:, 0], DONES[:, 0], {})
            ppo.compute_returns(seen)
        ppo.update()

    return iterate


def main() -> None:
    libraries = {"skrl": skrl_iteration(), "rsl_rl": rsl_rl_iteration()}
    rounds = [{name: seconds(iterate) for name, iterate in libraries.items()} for _ in range(ROUNDS)]
    for name in libraries:
        print(f"{name}: {1000 * median(times[name] for times in rounds):.0f} ms an iteration, on one thread")


if __name__ == "__main__":
    main()
