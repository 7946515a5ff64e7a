"""Compares an exported task, in real Isaac Lab 3.0, with the task here."""

import os
import subprocess
from pathlib import Path

import numpy as np

from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.building import batch_env, engine_env
from dex_isaac_mcp.tasks.catalogue import default_config, load_scene

PROBE = Path(__file__).parent / "data" / "isaac" / "exported_probe.py"
STEPS = 12


def task_env(task, robot, num_envs, overrides=()):
    """Envs that never reset themselves, with nothing randomised or left out."""
    config = default_config(task).with_overrides([*overrides, "env.randomize=false", "env.colliders=all"])
    return batch_env(config, load_scene(config, robot, Settings.from_env()), num_envs, is_evaluating=True)


def state_of(env, when):
    sim, robot = env.sim, env.read_robot()
    origins = np.zeros((env.num_envs, 7))
    if env.scene.terrain:
        origins[:, :2] = env.scene.terrain.centres(sim.terrain_kinds, sim.terrain_levels)
    spin = np.einsum("eij,ej->ei", robot.root_rot_w, robot.root_ang_vel_b)
    state = {"joint_pos": robot.joint_pos, "joint_vel": robot.joint_vel, "robot/pose": sim.root_pose - origins}
    state["robot/velocity"] = np.hstack([robot.root_lin_vel_w, spin])
    for name, pose in sim.prop_pose.items():
        state |= {f"{name}/pose": pose.copy(), f"{name}/velocity": np.zeros((env.num_envs, 6))}
    return {f"{when}/{name}": values for name, values in state.items()}


def random_states(env):
    """Play random actions, some beyond their clip, and shake the state up. Gives what the probe is to be given."""
    rng, sim, everyone = np.random.default_rng(1), env.sim, np.arange(env.num_envs)
    actions = rng.uniform(-1.5, 1.5, (STEPS, *env.action.shape)).clip(-env.actions.clip, env.actions.clip)
    for action in actions:
        before = state_of(env, "before")
        env.step(action)
    sim.joint_vel[:] += rng.normal(0, 10, sim.joint_vel.shape)  # Some are then over their limits.
    if sim.floats:
        sim.root_pose[:, 3:] += rng.normal(0, 0.2, (env.num_envs, 4))
        sim.root_pose[:, 3:] /= np.linalg.norm(sim.root_pose[:, 3:], axis=1, keepdims=True)
        sim.root_pose[:, 2] -= rng.uniform(0, 0.15, env.num_envs)
        sim.root_vel[:] += rng.normal(0, 0.5, sim.root_vel.shape)
        env.command[:] = rng.uniform(-1, 1, env.command.shape) * (everyone % 5 > 0)[:, None]
    elif env.command.shape[1] == 3:  # Half of the goals are then within a few centimetres.
        env.command[::2] = env.body_pose[::2, :3, 3] + rng.normal(0, 0.03, env.command[::2].shape)
    sim.forward(everyone)
    env.robot = env.read_robot()
    env.episode_length_buf[:] = rng.integers(1, env.max_episode_length + 1, env.num_envs)
    env.episode_length_buf[:2] = env.max_episode_length - np.arange(2)
    commands = {f"command/{name}": values for name, values in env.commands.items()}
    ground = {"levels": sim.terrain_levels, "kinds": sim.terrain_kinds}
    names = [name.replace(".", "_") for name in sim.joint_names]  # A USD prim's name has no dots.
    common = {"joint_names": names, "actions": actions, "steps": env.episode_length_buf}
    return common | before | state_of(env, "now") | commands | ground


def our_terms(env):
    """What each term reads now, under the names that the probe saves."""
    config, observed = env.config, env.observed_terms()
    ends = {name: term.func(env, **term.params) for name, term in config.terminations.items()}
    failures = [values for name, values in ends.items() if not config.terminations[name].time_out]
    env.terminated = np.any([np.zeros(env.num_envs, bool), *failures], axis=0)
    terms = {f"termination/{name}": values for name, values in ends.items() if name != "edge" or env.scene.terrain}
    for name, term in config.rewards.items():
        terms |= {f"reward/{name}": term.func(env, **term.params), f"weight/{name}": term.weight}
    terms |= {f"policy/{name}": values for name, values in observed.items()}
    if config.privileged_observations:
        env._observe()
        terms["critic"] = env.privileged
    return terms


def run_probe(python, exported, given, task=None):
    """`exported` is the result of task_export. Gives what the probe found."""
    folder = Path(exported["path"])
    np.savez(folder / "given.npz", **given)
    command = [python, PROBE, task or exported["play_task"], folder / "given.npz", folder / "found.npz"]
    variables = {**os.environ, "PYTHONPATH": str(folder)}
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return dict(np.load(folder / "found.npz"))


def largest_differences(ours, found):
    """By term, over all envs. The critic's observations are split into terms by the sizes that Isaac Lab found."""
    ours = dict(ours)
    if "critic" in ours:
        names = [f"critic/{name}" for name in found["order/critic"]]
        ends = np.cumsum([found[name].shape[1] for name in names])
        assert ends[-1] == ours["critic"].shape[1]
        ours |= dict(zip(names, np.split(ours.pop("critic"), ends[:-1], axis=1), strict=True))
    assert list(found["order/policy"]) == [name[7:] for name in ours if name.startswith("policy/")]
    return {name: float(np.abs(np.asarray(values, float) - found[name]).max()) for name, values in ours.items()}


def contacts_on_the_engine(checkpoint, episodes, robot="go2"):
    """Whether each foot is down, as (episodes, steps, feet), while a Velocity policy walks on the mujoco engine."""
    from dex_isaac_mcp.train.ppo.agent import likeliest_action, load_modules, make_agent, read_checkpoint

    config = default_config("Velocity")
    env = engine_env(config, load_scene(config, robot, Settings.from_env()), MujocoEngine)
    load_modules(agent := make_agent(config.agent, env, 1, "cpu"), read_checkpoint(Path(checkpoint))[1], False)
    contacts = np.zeros((episodes, env.max_episode_length - 1, len(env.scene.contact_links)), bool)
    for episode, steps in enumerate(contacts):
        env.reset([episode])
        for is_down in steps:
            env.step(likeliest_action(agent, env.observations[0])[None])
            is_down[:] = env.robot.in_contact[0]
    return contacts
