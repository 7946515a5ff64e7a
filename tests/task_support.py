"""Robots and envs that the tests of tasks share."""

import json

import numpy as np

from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.tasks.building import batch_env
from dex_isaac_mcp.tasks.catalogue import default_config, load_scene

TRUNK_MASS, SEGMENT_MASS, SEGMENT, FOOT_RADIUS = 6.0, 0.3, 0.18, 0.02


def walker_urdf(legs=4, skew=0.0):
    """A box on legs of three joints that end in balls. The names say nothing, and `skew` moves the left hips ahead."""

    def link(name, mass, shape, z=0.0):
        inertia = f'<inertia ixx="{mass / 100}" iyy="{mass / 100}" izz="{mass / 100}"/>'
        body = f'<origin xyz="0 0 {z}"/><geometry>{shape}</geometry>'
        inertial = f'<inertial><origin xyz="0 0 {z}"/><mass value="{mass}"/>{inertia}</inertial>'
        return f'<link name="{name}">{inertial}<collision>{body}</collision></link>'

    def joint(name, parent, xyz, axis, kind="revolute"):
        limit = '<limit lower="-2.5" upper="2.5" effort="30" velocity="30"/>'
        where = f'<parent link="{parent}"/><child link="{name}"/><origin xyz="{xyz}"/>'
        return f'<joint name="j{name}" type="{kind}">{where}<axis xyz="{axis}"/>{limit}</joint>'

    rod = f'<box size="0.02 0.02 {SEGMENT * 0.7}"/>'
    parts = [link("a", TRUNK_MASS, f'<box size="{0.1 * legs} 0.16 0.08"/>')]
    for leg in range(legs):
        side = 1 - 2 * (leg % 2)
        x = (legs / 4 - 0.5 - leg // 2) * 0.3 + skew * (side > 0)
        parts += [
            link(f"b{leg}", SEGMENT_MASS, '<sphere radius="0.01"/>'),
            joint(f"b{leg}", "a", f"{x} {0.12 * side} 0", "1 0 0"),
        ]
        parts += [link(f"c{leg}", SEGMENT_MASS, rod, -SEGMENT / 2), joint(f"c{leg}", f"b{leg}", "0 0 0", "0 1 0")]
        parts += [
            link(f"d{leg}", SEGMENT_MASS, rod, -SEGMENT / 2),
            joint(f"d{leg}", f"c{leg}", f"0 0 {-SEGMENT}", f"0 {side} 0"),
        ]
        parts += [
            link(f"e{leg}", 0.05, f'<sphere radius="{FOOT_RADIUS}"/>'),
            joint(f"e{leg}", f"d{leg}", f"0 0 {-SEGMENT}", "1 0 0", "fixed"),
        ]
    return f'<robot name="walker">{"".join(parts)}</robot>'


def walker_mass(legs=4):
    return TRUNK_MASS + legs * (3 * SEGMENT_MASS + 0.05)


def robot_json(folder, urdf, name="robot", **keys):
    (folder / f"{name}.urdf").write_text(urdf)
    (path := folder / f"{name}.json").write_text(json.dumps({"usd": f"{name}.urdf", **keys}))
    return path


def set_up(task, robot, *overrides):
    """The config and the scene of a task, which is a name or a config."""
    config = (default_config(task) if isinstance(task, str) else task).with_overrides(overrides)
    return config, load_scene(config, str(robot), Settings.from_env())


def batch(task, robot, *overrides, envs=8, **keywords):
    env = batch_env(*set_up(task, robot, *overrides), envs, **{"threads": 1, **keywords})
    env.reset([0])
    return env


def hold_still(env, seconds):
    for _ in range(round(seconds / env.step_dt)):
        result = env.step(np.zeros(env.action.shape))
    return result
