"""The handlers of the commands that load, reset, inspect and stop the simulator."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import CancelledError, DivergedError, UnsupportedError
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.source import read_model
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.scene.tuned import tuned_config
from dex_isaac_mcp.sim.tools.session import (
    Dof,
    Inspection,
    InspectJoints,
    LoopJoint,
    Reset,
    ResetReport,
    SimStatus,
    StopResult,
)
from dex_isaac_mcp.sim.tools.wire import GetTuned, Load, Shutdown, TunedRobot
from dex_isaac_mcp.sim.workbench import Workbench


def load(command: Load, bench: Workbench, progress: Progress) -> SimStatus:
    """Load a robot in this process, with the options of the last load for whatever is not given."""
    if not bench.backend.reloads:
        raise UnsupportedError(
            "this engine cannot load a second robot in the same process", "Use sim_reload, which starts a new daemon."
        )
    changes = {name: value for name, value in vars(command).items() if value is not None}
    options = bench.robot.options
    if command.robot:  # An earlier `usd` replaced the old robot's model, and must not replace the new robot's.
        options = replace(options, usd=None)
    progress.expect(1, "loading")
    bench.load(replace(options, **changes), progress)
    return bench.describe()


def tuned(command: GetTuned, bench: Workbench, progress: Progress) -> TunedRobot:
    """Describe the robot and the props as they are now, so that another daemon can load the same scene."""
    scene = bench.scene
    name = scene.find_robot(command.robot)
    path = scene.contents.robots[name].config_path
    setup = bench.rig.setup
    poses = bench.rig.engine.body_poses()[len(setup.model.links) :]
    props = [
        replace(
            bench.spawned[prop.link],
            pos=tuple(pose[:3, 3].tolist()),
            rot=tuple(to_quaternion(pose).tolist()),
            lin_vel=None,
            ang_vel=None,
        )
        for prop, pose in zip(bench.rig.props.values(), poses, strict=True)
    ]
    return TunedRobot(
        dump(tuned_config(scene, name)),
        str(path) if path else None,
        setup.dt,
        setup.ground,
        props,
        added={key: dump(tuned_config(scene, key)) for key in scene.contents.robots if key},
    )


def shutdown(command: Shutdown, bench: Workbench, progress: Progress) -> StopResult:
    """Tell the daemon's loop to end after this reply."""
    bench.stopping = True
    return StopResult(True)


def reset(command: Reset, bench: Workbench, progress: Progress) -> ResetReport:
    """Put the robot back as it was loaded, and check that it is stable there.

    The check is a trial, so that what follows a reset is, to the bit, what follows a fresh start.
    """
    rig = bench.rig
    removed = [] if command.keep_objects else list(rig.props)
    bench.scene.reset(keep_props=command.keep_objects)
    bench.playing = False
    progress.expect(command.settle, "settling")
    residual = reason = None
    try:
        with rig.trial():
            rig.run(command.settle, progress)
            residual = round_measurement(np.abs(rig.positions() - rig.setup.start).max(initial=0))
    except DivergedError as error:
        reason = error.message
    except CancelledError as error:
        raise CancelledError(
            error.message, "The reset is done. Only the check of the start pose was cut short."
        ) from None
    return ResetReport(
        ok=not reason,
        removed=removed,
        params=rig.params(),
        couplings=rig.coupling_reports(),
        pos_residual=residual,
        finite=not reason,
        reason=reason,
    )


def inspect_joints(command: InspectJoints, bench: Workbench, progress: Progress) -> Inspection:
    """Read a model file from disk and list its joints. The loaded robot does not change."""
    path = bench.locate(command.usd or str(bench.rig.setup.model.source))
    config = RobotConfig(usd="") if command.usd else bench.robot.config
    model = read_model(path, config, bench.settings, bench.backend.locate)
    dofs = [
        Dof(joint.name, joint.type, joint.lower, joint.upper, mimics=joint.mimic.leader if joint.mimic else None)
        for joint in model.movable
    ]
    loops = [LoopJoint(loop.path, *loop.bodies, loop.axis) for loop in model.loops]
    return Inspection(str(path), dofs, loops, list(model.roots), model.num_colliders, list(model.warnings))
