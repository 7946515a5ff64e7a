"""Exports a policy of the built-in trainer: its network with the normaliser, its policy JSON and its robot JSON."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dex_isaac_mcp.config.policy import EXPORTED_NETWORK, EXPORTED_POLICY, PolicyConfig, Term, policy_text
from dex_isaac_mcp.config.robot import RobotConfig, config_text
from dex_isaac_mcp.config.sensors import NO_ROTATION
from dex_isaac_mcp.models.transforms import from_quaternion, inverse, to_quaternion, transform
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.train.onnx_export import SAMPLES, write_network, write_samples
from dex_isaac_mcp.train.ppo.agent import likeliest_action

_ROBOT_FILE = "robot.json"


def export(agent: Any, env: Any, config: TaskConfig, scene: TaskScene | None, folder: Path) -> None:
    """Write the files into `folder`. For a Gymnasium env, the network gives the env's own actions."""
    observations, actions = _some_steps(agent, env)
    normaliser = agent.checkpoint_modules["observation_preprocessor"]
    rule = None if scene else [torch.tensor(values, dtype=torch.float32) for values in env.action_rule()]

    def to_env(action: Any) -> Any:
        return action if rule is None else torch.clamp(rule[0] * action + rule[1], rule[2], rule[3])

    def act(observation: Any) -> Any:
        return to_env(agent.policy.most_likely_action(normaliser(observation)))

    write_samples(observations, to_env(torch.tensor(np.array(actions))).numpy(), folder)
    if scene:
        policy = replace(env.as_policy(), robot=_ROBOT_FILE)
        (folder / _ROBOT_FILE).write_text(config_text(_robot_as_trained(scene)), "utf-8")
    else:
        policy = _gym_policy(env, config, len(observations[0]), len(actions[0]))
    (folder / EXPORTED_POLICY).write_text(policy_text(replace(policy, network=EXPORTED_NETWORK)), "utf-8")
    write_network(act, [normaliser, agent.policy], torch.tensor(np.array(observations)), folder, traces=False)


def _some_steps(agent: Any, env: Any) -> tuple[list[Any], list[Any]]:
    observations, actions = [], []
    observation, _ = env.reset(seed=0)
    for _ in range(SAMPLES):
        observations.append(observation)
        actions.append(likeliest_action(agent, observation))
        observation, _, terminated, truncated, _ = env.step(actions[-1])
        if terminated or truncated:
            observation, _ = env.reset()
    return observations, actions


def _robot_as_trained(scene: TaskScene) -> RobotConfig:
    """The robot JSON with its gains spelled out, and placed as in the task, which turns a hand palm up."""
    robot, setup = scene.robot, scene.setup
    config = robot.config
    spawned = transform(robot.position, from_quaternion(config.spawn_rot or NO_ROTATION))
    placed = (setup.model.root_pose @ inverse(robot.setup.model.root_pose) @ spawned).round(12) + 0.0
    return replace(
        config,
        fix_root_link=setup.fix_root_link,
        spawn_pos=tuple(placed[:3, 3].tolist()),
        spawn_rot=tuple(to_quaternion(placed).tolist()),
        actuator=robot.gains.as_actuator(robot.roles),
        solver=replace(config.solver, soft_contacts=bool(config.solver.soft_contacts)),
    )


def _gym_policy(env: Any, config: TaskConfig, inputs: int, outputs: int) -> PolicyConfig:
    """An env that states no time step counts as one step a second."""
    seconds = getattr(env.unwrapped, "dt", None) or 1 / (env.metadata.get("render_fps") or 1)
    return PolicyConfig(
        dt=float(seconds),
        joints=tuple(f"action_{number}" for number in range(outputs)),
        action_filter=config.action.ema_alpha,
        observations=(Term(term="external", name=f"the flattened observation of {config.task}", size=inputs),),
    )
