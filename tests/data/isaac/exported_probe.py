"""Runs an exported task in Isaac Lab 3.0, with nothing of the workbench. Usage: MODULE:ID GIVEN.npz FOUND.npz.

It saves how the episodes start. It then takes the given actions with no physics, puts each env into its given state,
and saves what every term then reads. If a checkpoint is given too, that policy plays one episode in each env, and
its course is saved.
"""

import argparse
import sys
from importlib import import_module

import gymnasium
import numpy as np
import torch
from isaaclab.app import launch_simulation
from isaaclab_tasks.utils import resolve_task_config

task, given_path, found_path = sys.argv[1:]
module, _, task_id = task.partition(":")
import_module(module)
given, found = np.load(given_path), {}
config, agent_config = resolve_task_config(task_id, "skrl_cfg_entry_point", overrides=[])
config.scene.num_envs, config.sim.device, config.seed = len(given["steps"]), "cpu", 0


def tensor(name):
    return torch.tensor(given[name], dtype=torch.float32).contiguous()


def put_state(env, when):
    """Poses come with w first and from the env's origin, and velocities in the world's frame."""
    robot = env.scene["robot"]
    order = [list(given["joint_names"]).index(name) for name in robot.joint_names]
    position, velocity = (tensor(f"{when}/{name}")[:, order] for name in ("joint_pos", "joint_vel"))
    robot.write_joint_state_to_sim_index(position=position, velocity=velocity)
    for name in (*env.scene.rigid_objects, *(() if robot.is_fixed_base else ["robot"])):
        pose = tensor(f"{when}/{name}/pose")[:, [0, 1, 2, 4, 5, 6, 3]]
        pose[:, :3] += env.scene.env_origins
        env.scene[name].write_root_link_pose_to_sim_index(root_pose=pose)
        env.scene[name].write_root_link_velocity_to_sim_index(root_velocity=tensor(f"{when}/{name}/velocity"))


def read_start(env):
    """How the events have left the envs, and how the first target reaches the drives in the physics steps after it."""
    robot = env.scene["robot"]
    env.step(torch.full_like(env.action_manager.action, 0.25))
    for name in env.command_manager.active_terms:
        found[f"start/command/{name}"] = env.command_manager.get_command(name).numpy().copy()
    env.reset()
    found["start/position"] = (robot.data.root_link_pos_w.torch - env.scene.env_origins).numpy()
    found["start/joint_offset"] = (robot.data.joint_pos.torch - robot.data.default_joint_pos.torch).numpy()
    found["start/mass"] = robot.data.body_mass.torch.numpy().copy()
    found["start/stiffness"] = robot.data.joint_stiffness.torch.numpy().copy()
    found["start/friction"] = env.sim.physics_manager._solver.mjw_model.geom_friction.numpy()[..., 0]
    env.action_manager.process_action(torch.ones_like(env.action_manager.action))
    targets = []
    for _ in range(5):
        env.action_manager.apply_action()
        targets.append(robot.actuators.target_command.position.torch - robot.data.default_joint_pos.torch)
    found["start/targets"] = torch.stack(targets).numpy()
    env.reset()


def read_terms(env):
    if env.scene.terrain:
        terrain = env.scene.terrain
        terrain.terrain_levels[:], terrain.terrain_types[:] = tensor("levels"), tensor("kinds")
        terrain.env_origins[:] = terrain.terrain_origins[terrain.terrain_levels, terrain.terrain_types]
    for action in tensor("actions"):
        env.action_manager.process_action(action)
    put_state(env, "before")
    if "step" in env.event_manager.available_modes:
        env.event_manager.apply(mode="step")
    put_state(env, "now")
    env.episode_length_buf[:] = tensor("steps")
    for name in env.command_manager.active_terms:
        env.command_manager.get_command(name)[:] = tensor(f"command/{name}")
    env.termination_manager.compute()
    for name in env.termination_manager.active_terms:
        found[f"termination/{name}"] = env.termination_manager.get_term(name).numpy().copy()
    for name in env.reward_manager.active_terms:
        term = env.reward_manager.get_term_cfg(name)
        found[f"reward/{name}"] = term.func(env, **term.params).float().numpy().copy()
        found[f"weight/{name}"] = term.weight
    manager = env.observation_manager
    for group, values in manager.compute().items():
        sizes = [size for (size,) in manager.group_obs_term_dim[group]]
        found[f"order/{group}"] = manager.active_terms[group]
        for name, part in zip(manager.active_terms[group], values.split(sizes, dim=1), strict=True):
            found[f"{group}/{name}"] = part.numpy()


def play(env):
    from isaaclab_rl.skrl import SkrlVecEnvWrapper
    from skrl.utils.runner.torch import Runner

    wrapped = SkrlVecEnvWrapper(env)
    agent_config["agent"]["experiment"] |= {"write_interval": 0, "checkpoint_interval": 0}
    agent = Runner(wrapped, agent_config).agent
    agent.load(str(given["checkpoint"]))
    agent.enable_training_mode(False, apply_to_models=True)
    observations, _ = wrapped.reset()
    course = {"position": [], "fell": [], "critic": []}
    for _ in range(env.max_episode_length - 1):
        actions = agent.act(observations, wrapped.state(), timestep=0, timesteps=0)[-1]["mean_actions"]
        observations, _, fell, _, _ = wrapped.step(actions)
        course["position"].append(env.scene["robot"].data.root_link_pos_w.torch - env.scene.env_origins)
        course["fell"].append(fell[:, 0].clone())
        course["critic"].append(wrapped.state().clone())
    found.update({f"course/{name}": torch.stack(values).numpy() for name, values in course.items()})


with launch_simulation(config, argparse.Namespace(device="cpu")), torch.no_grad():
    env = gymnasium.make(task_id, cfg=config).unwrapped
    env.reset()
    read_start(env)
    read_terms(env)
    if "checkpoint" in given:
        play(env)
    else:
        env.episode_length_buf[0] = env.max_episode_length  # Its reset is tried too.
        for _ in range(3):
            observed, rewards, *_ = env.step(torch.zeros_like(env.action_manager.action))
        found["is_finite"] = bool(observed["policy"].isfinite().all() and rewards.isfinite().all())
    found["modules"] = [name for name in sys.modules if "dex_isaac" in name]
    np.savez(found_path, **found)
