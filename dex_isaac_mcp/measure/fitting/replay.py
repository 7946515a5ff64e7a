"""Replays a log's commands on the engine with a fit's robot JSON, to show what the user will get by pasting it."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.fitting.log import RobotLog
from dex_isaac_mcp.measure.fitting.simulator import mean_over_steps
from dex_isaac_mcp.measure.fitting.tracks import starting_pose
from dex_isaac_mcp.measure.tools.identify import FittedKeys
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

FINEST_STEP = 1 / 720  # seconds. A replay at a finer one would take too long.


def replay_on_engine(rig: Rig, log: RobotLog, keys: FittedKeys, progress: Progress) -> dict[str, Array] | None:
    """Give each measured joint's simulated positions at the times of its measurements.

    The base is fixed, nothing collides, and the robot starts at rest. None if the engine cannot build a second copy of
    the robot, or if that diverges.
    """
    model = rig.setup.model
    joints = [
        replace(
            joint,
            friction=keys.joint_friction.get(joint.name, joint.friction),
            armature=keys.joint_armature.get(joint.name, joint.armature),
            damping=(keys.joint_damping or {}).get(joint.name, joint.damping),
        )
        for joint in model.joints
    ]
    links = [replace(link, visuals=(), colliders=()) for link in model.links]
    setup = replace(
        rig.setup,
        model=replace(model, links=tuple(links), joints=tuple(joints)),
        start=np.array(list(starting_pose(rig, log).values())),
        dt=max(rig.setup.dt, FINEST_STEP),
    )
    twin = rig.twin(setup.held_in_the_air())
    if twin is None:
        return None
    twin.set_gains(rig.gains.with_values(**keys.actuator))
    step_times = np.arange(twin.steps_in(log.seconds) + 2) * setup.dt
    targets = np.tile(twin.targets[twin.driven], (len(step_times) - 1, 1))
    for column, name in enumerate(twin.roles.driven):
        if series := (log.measured | log.commanded).get(name):
            targets[:, column] = mean_over_steps(series, step_times)
    try:
        path = twin.record(len(targets), progress, lambda at: targets[at - 1]).positions
    except DivergedError:
        return None
    return {name: np.interp(each.times, step_times, path[:, twin.index[name]]) for name, each in log.measured.items()}
