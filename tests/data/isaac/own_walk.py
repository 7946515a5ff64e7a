"""Velocity with a term of each kind that is the user's own, and every observation of the policy runner for a base."""

import math

import numpy as np
from numpy import tanh

from dex_isaac_mcp.tasks.mdp import events, observations, rewards
from dex_isaac_mcp.tasks.terms import CommandTerm, EventTerm, MetricTerm, ObservationTerm, RewardTerm, TerminationTerm
from dex_isaac_mcp.tasks.velocity import velocity_task

ROBOT = "solo12"
WEIGHTS = np.linspace(1, 2, 12)


def weighted(values):
    return (WEIGHTS * values).sum(axis=1)


def posture(env, power=2):
    """Each joint counts differently, so their order matters."""
    return weighted(np.abs(env.robot.joint_pos - env.robot.default_joint_pos) ** power)


def nearness(link):
    def term(env):
        return tanh(np.linalg.norm(env.robot.body_pos_w(link) - env.robot.root_pos_w, axis=1) * math.pi)

    return term


def everything(env):
    robot = env.robot
    parts = [
        *(robot.joint_vel, robot.root_pos_w, robot.root_quat_w * np.sign(robot.root_quat_w[:, :1]), robot.root_rot_w),
        *(robot.root_lin_vel_w, robot.root_lin_vel_b, robot.root_ang_vel_b, robot.projected_gravity_b),
        *(robot.root_height, robot.feet_pos_w, robot.feet_height, robot.body_rot_w("FL_FOOT"), env.time),
        *(env.action, env.prev_action, env.joint_pos_target, env.command, env.commands["height"]),
        env.episode_length_buf / env.max_episode_length * env.config.env.success_distance,
    ]
    return np.hstack([np.reshape(part, (env.num_envs, -1)) for part in parts])


def draw_height(env, env_ids, height_range):
    return env.rng.uniform(*height_range, (len(env_ids), 1))


def start_high(env, env_ids, metres):
    """An episode's time and actions are 0 by now."""
    env.sim.root_pose[env_ids, 2] += metres + env.time[env_ids] + env.action[env_ids, 0]
    env.extras["bias"] = np.full(env.num_envs, 0.5)


def follow_first_action(env, env_ids):
    env.commands["height"][env_ids, 0] = env.action[env_ids, 0]


Own = velocity_task()
Own.action.ema_alpha = 0.6
Own.rewards["posture"] = RewardTerm(posture, -0.1, {"power": 3})
for side in ("FL", "HR"):
    Own.rewards[f"near_{side}"] = RewardTerm(nearness(f"{side}_FOOT"), 0.1)
Own.rewards["root_error"] = RewardTerm(lambda env: np.sqrt(rewards.lin_vel_xy_error(env)) * ~env.terminated, -0.1)
Own.rewards["low"] = RewardTerm(rewards.base_height_l2, -1, {"target_height": 0.2})
Own.rewards["speed"] = RewardTerm(rewards.joint_vel_l2, -1e-6)
Own.terminations["too_high"] = TerminationTerm(lambda env: env.robot.root_height > 0.6)
Own.metrics["height"] = MetricTerm(lambda env: env.robot.root_height, reduce="mean")
Own.commands["height"] = CommandTerm(draw_height, params={"height_range": (0.15, 0.25)})
Own.events["start_high"] = EventTerm(start_high, "reset", {"metres": 0.125})
Own.events["more_spread"] = EventTerm(events.reset_joints_by_offset, "reset", {"position_range": (0.3, 0.3)})
Own.events["follow"] = EventTerm(follow_first_action, "step")
Own.observations |= {
    "bias": ObservationTerm(lambda env: env.extras["bias"]),
    "error": ObservationTerm(rewards.lin_vel_xy_error),
    "world_speed": ObservationTerm("base_lin_vel", {"frame": "world", "scale": (1, 2, 3), "clip": (-0.5, 0.5)}, 0.1),
    "world_spin": ObservationTerm("base_ang_vel", {"frame": "world", "offset": 0.2, "scale": 0.5, "tanh": True}),
    "orientation": ObservationTerm("base_quat", {"order": "xyzw"}),
    "scan": ObservationTerm("height_scan", {"size": 2}),
    "knees": ObservationTerm("joint_pos_abs", {"joints": ("HR_KFE", "FL_KFE"), "offset": (0.1, 0.2)}),
    "seconds": ObservationTerm("time"),
    "one": ObservationTerm("constant", {"values": (1.0,)}),
}
Own.privileged_observations["everything"] = ObservationTerm(everything)
Own.privileged_observations["effort"] = ObservationTerm(observations.joint_effort)
