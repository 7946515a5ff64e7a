"""Turns a hand palm up, and finds where a cube rests on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.core.schema import Vec3
from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.chains import branches, tip_after
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import cube
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_range

_DENSITY = 400.0
_SETTLE_SECONDS = 1.0


class Hand(NamedTuple):
    """`knuckles` and `tips` are the means over the fingers, in the world, with the palm up."""

    setup: Setup
    joints: list[str]
    knuckles: Array
    tips: Array
    finger_length: float


def palm_up(plan: LoadedRobot, normal: Vec3 | None) -> Hand:
    """The palm faces the way that the fingertips first move, when the joints go towards the middle of their ranges."""
    model, fingers = plan.setup.model, branches(plan.setup.model)[1]
    joints = [name for name in plan.roles.driven if any(name == j.name for finger in fingers for j in finger)]
    if len(fingers) < (2 if normal else 3) or not joints:
        hint = "Give a hand's robot JSON as `robot`, such as allegro_hand. With two fingers, set env.palm_normal."
        raise BadArgumentError(f"this task needs a hand of 3 driven fingers, and {plan.name} has {len(fingers)}", hint)
    start = plan.start
    curled = {j.name: 0.9 * start[j.name] + 0.1 * np.mean(working_range(j, start[j.name])) for j in model.movable}
    poses, ends = link_poses(model, start), [tip_after(model, finger[-1]) for finger in fingers]
    tips = np.array([end.at(poses) for end in ends])
    knuckles = np.array([(poses[finger[0].child] @ finger[0].in_child)[:3, 3] for finger in fingers])
    facing = np.array(normal or (0, 0, 0), float)
    if normal is None:
        moves = np.array([end.at(link_poses(model, curled)) for end in ends]) - tips
        facing = np.median(moves, axis=0)
        # A palm is as a rule square to its model's axes, and a thumb skews the estimate.
        axes = np.concatenate([model.root_pose[:3, :3].T, -model.root_pose[:3, :3].T])
        if (axes @ facing).max() > 0.8 * np.linalg.norm(facing):
            facing = axes[np.argmax(axes @ facing)]
    turn = _to_vertical(facing)
    model = replace(model, root_pose=transform(rotation=turn) @ model.root_pose)
    setup = replace(plan.setup, model=model, ground=False, fix_root_link=True)
    length = float(np.linalg.norm(tips - knuckles, axis=1).mean())
    return Hand(setup, joints, turn @ knuckles.mean(axis=0), turn @ tips.mean(axis=0), length)


def rest_cube(rig: Rig, hand: Hand, edge: float, mass: float | None, friction: float) -> None:
    """Lower a cube onto the open hand, at the first of a few places where it comes to rest."""
    engine, link = rig.engine, cube("cube", edge, mass or _DENSITY * edge**3, friction)
    still = np.tile(rig.targets, (round(_SETTLE_SECONDS / rig.setup.dt), 1))
    for along in (0.15, 0.0, 0.3, -0.15):
        for height in np.linspace(0.5, 2, 7) * edge:
            place = hand.knuckles + along * (hand.tips - hand.knuckles) * (1, 1, 0) + (0, 0, height)
            engine.respawn()
            rig.set_props({"cube": Prop(link, transform(place), dynamic=True)})
            if not rig.overlapping(last_prop=True):
                break
        engine.advance(still)
        rested = engine.body_poses()[-1]
        if rested[2, 3] > hand.knuckles[2] and np.linalg.norm((rested[:3, 3] - place)[:2]) < edge / 2:
            return
    hint = "Start the hand open with init_joint_pos, or set env.palm_normal or env.cube_size."
    raise BadArgumentError(f"a cube of {edge:.3g} m does not stay on the palm", hint)


def _to_vertical(normal: Array) -> Array:
    if np.linalg.norm(normal) < 1e-9:
        raise BadArgumentError("the way that the palm faces is not known", "Set env.palm_normal, as [1,0,0].")
    normal = normal / np.linalg.norm(normal)
    axis = np.cross(normal, (0, 0, 1))
    axis = axis / np.linalg.norm(axis) if np.linalg.norm(axis) > 1e-9 else np.array([1.0, 0, 0])
    return axis_angle_matrix(axis, float(np.arccos(normal[2].clip(-1, 1))))
