"""Loading, resetting, inspecting and stopping."""

from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import CancelledError, DivergedError, UnsupportedError
from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_measurement
from dex_isaac_mcp.sim.tools.session import (
    Dof,
    Inspection,
    InspectJoints,
    LoopJoint,
    Reset,
    ResetReport,
    Status,
    Stopped,
)
from dex_isaac_mcp.sim.tools.wire import GetTuned, Load, Shutdown, Tuned
from dex_isaac_mcp.sim.workbench import Workbench


def load(command: Load, bench: Workbench, progress: Progress) -> Status:
    if not bench.backend.reloads:
        raise UnsupportedError("this engine cannot load a second robot", "sim_reload starts a new daemon for that.")
    changes = {name: value for name, value in vars(command).items() if value is not None}
    options = bench.robot.options
    if command.robot:  # A model that stood in for the old robot's does not stand in for the new one's.
        options = replace(options, usd=None)
    progress.expect(1, "loading")
    bench.load(replace(options, **changes), progress)
    return bench.describe()


def tuned(command: GetTuned, bench: Workbench, progress: Progress) -> Tuned:
    path, setup = bench.robot.config_path, bench.rig.setup
    poses = bench.rig.engine.body_poses()[len(setup.model.links) :]
    props = [
        replace(bench.spawned[prop], pos=tuple(pose[:3, 3].tolist()), rot=tuple(to_quaternion(pose).tolist()))
        for prop, pose in zip(bench.rig.props.values(), poses, strict=True)
    ]
    return Tuned(dump(bench.tuned_config()), str(path) if path else None, setup.dt, setup.ground, props)


def shutdown(command: Shutdown, bench: Workbench, progress: Progress) -> Stopped:
    bench.stopping = True
    return Stopped(True)


def reset(command: Reset, bench: Workbench, progress: Progress) -> ResetReport:
    """The settling is a trial, so that what follows a reset is, to the bit, what follows a fresh start."""
    rig, removed = bench.rig, [] if command.keep_objects else list(bench.rig.props)
    if removed:
        rig.set_props({})
    rig.reset()
    bench.playing = False
    progress.expect(command.settle, "settling")
    try:
        with rig.trial():
            rig.run(command.settle, progress)
            residual, reason = round_measurement(np.abs(rig.positions() - rig.setup.start).max(initial=0)), None
    except DivergedError as error:
        residual, reason = None, error.message
    except CancelledError as error:
        raise CancelledError(error.message, "The reset itself is done; only its check was cut short.") from None
    return ResetReport(not reason, removed, rig.params(), rig.coupling_reports(), residual, not reason, reason=reason)


def inspect_joints(command: InspectJoints, bench: Workbench, progress: Progress) -> Inspection:
    path = bench.locate(command.usd or str(bench.rig.setup.model.source))
    config = RobotConfig(usd="") if command.usd else bench.robot.config
    model = load_model(path, bench.settings.cache / "meshes", config.variants, config.xacro_args)
    dofs = [Dof(j.name, j.type, j.lower, j.upper, mimics=j.mimic.leader if j.mimic else None) for j in model.movable]
    loops = [LoopJoint(loop.path, *loop.bodies, loop.axis) for loop in model.loops]
    return Inspection(str(path), dofs, loops, list(model.roots), model.num_colliders, list(model.warnings))
