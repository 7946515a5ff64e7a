"""Event terms."""

import torch
from isaaclab.envs import mdp
from isaaclab.managers import EventTermCfg, SceneEntityCfg

from ..env import TaskEnv
from . import actions, state

FRICTION_BUCKETS = 64  # PhysX has room for only so many materials.


def randomize_friction(env: TaskEnv, env_ids: torch.Tensor | None, friction_range: tuple[float, float]) -> None:
    """Give all of an env's shapes one friction coefficient. Isaac Lab's own term draws one for each shape."""
    env_ids = state.indices(env, env_ids)
    groups = env_ids[torch.randperm(len(env_ids))].tensor_split(min(len(env_ids), FRICTION_BUCKETS))
    frictions = torch.linspace(*friction_range, FRICTION_BUCKETS)[torch.randperm(FRICTION_BUCKETS)]
    for group, friction in zip(groups, frictions.tolist(), strict=False):
        for name in (*env.scene.articulations, *env.scene.rigid_objects):
            params = {
                "asset_cfg": SceneEntityCfg(name),
                "static_friction_range": (friction, friction),
                "dynamic_friction_range": (friction, friction),
                "restitution_range": (0.0, 0.0),
                "num_buckets": 1,
            }
            term = EventTermCfg(func=mdp.randomize_rigid_body_material, mode="startup", params=params)
            mdp.randomize_rigid_body_material(term, env)(env, group, **params)


def randomize_actuator_delay(env: TaskEnv, env_ids: torch.Tensor | None, delay_range: tuple[float, float]) -> None:
    """Delay all of an env's targets by this much more than the robot's own delay, in s."""
    env_ids = state.indices(env, env_ids)
    seconds = state.uniform(env, *delay_range, len(env_ids))
    for term in actions.action_terms(env):
        term.set_delay(env_ids, seconds)


def begin_episode(env: TaskEnv, env_ids: torch.Tensor | slice) -> None:
    """Zero the time and the actions now, for the events and commands that follow. Isaac Lab does so after them."""
    env.episode_length_buf[env_ids] = 0
    env.action_manager.reset(env_ids)


def reset_joints_to_rest(env: TaskEnv, env_ids: torch.Tensor | slice, positions: dict[str, float]) -> None:
    """Start the joints where they have sagged to. Their targets stay at the default pose."""
    robot, env_ids = env.scene["robot"], state.indices(env, env_ids)
    rows = state.tensor(env, [positions[name] for name in robot.joint_names]).repeat(len(env_ids), 1)
    robot.write_joint_state_to_sim_index(position=rows, velocity=torch.zeros_like(rows), env_ids=env_ids)


def remember_body_pose(env: TaskEnv, env_ids: None) -> None:
    """Keep the pose of the task's body, for the terms that read how it moves in a step."""
    env.memory["body_pose"] = state.body_pose(env)
