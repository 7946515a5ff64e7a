"""Sizes the gains that carry a legged robot's weight, and tests by simulation whether it stands."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.engines.base import GRAVITY
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import DivergedError, join_names
from dex_isaac_mcp.models.kinematics import carried_weights, link_poses
from dex_isaac_mcp.models.legs import Leg
from dex_isaac_mcp.models.stance import lowest_point
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

STANDING_SECONDS = 5.0
NUDGE = 0.02  # m/s, along x and along y. Without it, a symmetric robot could balance on two points.

_DAMPING_RATIO = 0.5  # Of the body's sway on its legs.
_MOST_TILT = math.radians(10)
_MOST_SINKING = 0.15  # Of the height of the centre of mass.
_MOST_DRIFT = 0.02  # In the last second, as a fraction of that height.


def bearing_gains(robot: LoadedRobot, legs: Sequence[Leg], margin: float) -> Gains:
    """Give the robot's gains, with those of its legs raised to carry its weight.

    A body of mass m at a height h topples unless its legs' joints together have a stiffness of m g h. Each gets
    `margin` times its leg's share of that. An effort limit is raised only where the file gives none.
    """
    mass, height = _mass_and_height(robot, legs)
    torque = mass * GRAVITY * height / len(legs)
    sway = math.sqrt(margin * GRAVITY / height)  # rad/s
    gains = robot.gains
    stiffness, damping, effort = {}, {}, {}
    for joint in (joint for leg in legs for joint in leg.path if joint.name in robot.roles.powered):
        lever = 1.0 if joint.kind == "revolute" else height
        needed = margin * torque / lever**2
        stiffness[joint.name] = max(gains.stiffness[joint.name], significant(needed, 3))
        damping[joint.name] = max(gains.damping[joint.name], significant(2 * _DAMPING_RATIO * needed / sway, 3))
        if not joint.drive.effort:
            effort[joint.name] = max(gains.effort[joint.name], significant(2 * torque / lever, 3))
    return gains.with_values(stiffness=stiffness, damping=damping, effort=effort)


def standing_fault(robot: LoadedRobot, legs: Sequence[Leg]) -> str | None:
    """Hold the start pose on a floor in MuJoCo, after a nudge. Give what went wrong as a clause, if anything."""
    setup = replace(robot.setup, ground=True)
    height = _mass_and_height(robot, legs)[1]
    rig = Rig(MujocoEngine(setup), setup, robot.roles, robot.gains)
    state = rig.engine.read_state()
    bases = {name: base._replace(linear=np.array([NUDGE, NUDGE, 0])) for name, base in state.bases.items()}
    rig.engine.write_state(replace(state, bases=bases))
    start = before = pose = setup.model.root_pose
    for second in range(1, round(STANDING_SECONDS) + 1):
        try:
            rig.run(rig.steps_in(1.0), Progress())
        except DivergedError:
            return f"physics diverged within {second} s"
        before, pose = pose, rig.engine.body_poses()[0]
        if pose[2, :3] @ start[2, :3] < math.cos(_MOST_TILT):
            return f"it tipped over within {second} s"
        if start[2, 3] - pose[2, 3] > _MOST_SINKING * height:
            return f"its legs gave way within {second} s"
    names = rig.body_names()
    on_floor = {
        names[max(each.first, each.second or 0)] for each in rig.engine.contacts() if -1 in (each.first, each.second)
    }
    in_legs = {link for leg in legs for link in setup.model.subtree(leg.joints[0].child)}
    if others := sorted(on_floor - in_legs):
        return f"it rested on {join_names(others, 4)}"
    if np.linalg.norm((pose - before)[:3, 3]) > _MOST_DRIFT * height:
        return f"it was still moving after {STANDING_SECONDS:g} s"
    return None


def _mass_and_height(robot: LoadedRobot, legs: Sequence[Leg]) -> tuple[float, float]:
    """The robot's mass in kg, and the height of its centre of mass above its soles in metres."""
    model = robot.setup.model
    mass, moment = carried_weights(model, link_poses(model, robot.start))[model.links[0].name]
    return mass, float(moment[2] / mass) - lowest_point(model, legs, robot.start)
