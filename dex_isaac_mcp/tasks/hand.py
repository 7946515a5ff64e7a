"""Turns a hand palm up, and finds where a cube rests on it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.core.schema import Vec3
from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.chains import branches, tip_after
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import cube
from dex_isaac_mcp.models.transforms import Array, axis_angle_matrix, transform
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_range
from dex_isaac_mcp.tasks.manipulation import CUBE_DENSITY

_SETTLE_SECONDS = 1.0


class PalmUpHand(NamedTuple):
    """A hand with its palm up. `knuckles` and `tips` are mean positions over the fingers, in the world frame, in m."""

    setup: Setup
    joints: list[str]
    knuckles: Array
    tips: Array
    finger_length: float


def palm_up(robot: LoadedRobot, normal: Vec3 | None) -> PalmUpHand:
    """Turn a hand so that its palm faces up, and fix it there.

    Args:
        normal: The direction that the palm faces. By default, it is the way that the fingertips first move when the
            joints go towards the middle of their ranges.
    """
    model = robot.setup.model
    fingers = branches(model)[1]
    finger_joints = {joint.name for finger in fingers for joint in finger}
    joints = [name for name in robot.roles.driven if name in finger_joints]
    if len(fingers) < (2 if normal else 3) or not joints:
        hint = "Give a hand's robot JSON as `robot`, such as allegro_hand. With two fingers, set env.palm_normal."
        raise BadArgumentError(f"this task needs a hand of 3 driven fingers, and {robot.name} has {len(fingers)}", hint)
    start = robot.start
    curled = {
        joint.name: 0.9 * start[joint.name] + 0.1 * np.mean(working_range(joint, start[joint.name]))
        for joint in model.movable
    }
    poses = link_poses(model, start)
    ends = [tip_after(model, finger[-1]) for finger in fingers]
    tips = np.array([end.at(poses) for end in ends])
    knuckles = np.array([(poses[finger[0].child] @ finger[0].in_child)[:3, 3] for finger in fingers])
    facing = np.array(normal or (0, 0, 0), float)
    if normal is None:
        moves = np.array([end.at(link_poses(model, curled)) for end in ends]) - tips
        facing = np.median(moves, axis=0)
        # A palm usually faces along one of its model's axes, and a thumb skews the estimate.
        axes = np.concatenate([model.root_pose[:3, :3].T, -model.root_pose[:3, :3].T])
        if (axes @ facing).max() > 0.8 * np.linalg.norm(facing):
            facing = axes[np.argmax(axes @ facing)]
    turn = _rotation_to_vertical(facing)
    model = replace(model, root_pose=transform(rotation=turn) @ model.root_pose)
    setup = replace(robot.setup, model=model, ground=False, fix_root_link=True)
    length = float(np.linalg.norm(tips - knuckles, axis=1).mean())
    return PalmUpHand(setup, joints, turn @ knuckles.mean(axis=0), turn @ tips.mean(axis=0), length)


def rest_cube(
    robot: LoadedRobot, hand: PalmUpHand, edge: float, mass: float | None, friction: float
) -> tuple[Prop, Array]:
    """Lower a cube onto the open hand, at the first of a few places where it comes to rest.

    Returns:
        The cube as it rests, and the joints' positions under its weight.
    """
    engine = MujocoEngine(hand.setup)
    rig = Rig(engine, hand.setup, robot.roles, robot.gains)
    link = cube("cube", edge, mass or CUBE_DENSITY * edge**3, friction)
    held_targets = np.tile(rig.targets, (round(_SETTLE_SECONDS / rig.setup.dt), 1))
    for along in (0.15, 0.0, 0.3, -0.15):
        for height in np.linspace(0.5, 2, 7) * edge:
            place = hand.knuckles + along * (hand.tips - hand.knuckles) * (1, 1, 0) + (0, 0, height)
            engine.respawn()
            rig.set_props({"cube": Prop(link, transform(place), dynamic=True)})
            if not rig.describe_overlaps(last_prop=True):
                break
        rig.motors.advance(held_targets)
        rested = engine.body_poses()[-1]
        if rested[2, 3] > hand.knuckles[2] and np.linalg.norm((rested[:3, 3] - place)[:2]) < edge / 2:
            return Prop(link, rested, dynamic=True), rig.positions()
    hint = "Start the hand open with init_joint_pos, or set env.palm_normal or env.cube_size."
    raise BadArgumentError(f"a cube of {edge:.3g} m does not stay on the palm", hint)


def _rotation_to_vertical(normal: Array) -> Array:
    if np.linalg.norm(normal) < 1e-9:
        raise BadArgumentError(
            "the direction of the palm could not be found", "Set env.palm_normal, for example to [1,0,0]."
        )
    normal = normal / np.linalg.norm(normal)
    axis = np.cross(normal, (0, 0, 1))
    axis = axis / np.linalg.norm(axis) if np.linalg.norm(axis) > 1e-9 else np.array([1.0, 0, 0])
    return axis_angle_matrix(axis, float(np.arccos(normal[2].clip(-1, 1))))
