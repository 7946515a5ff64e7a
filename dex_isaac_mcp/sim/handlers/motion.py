"""Targets, time and state."""

from collections.abc import Mapping

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.poses import checked_position, find_pose
from dex_isaac_mcp.errors import BadArgumentError, LimitError, join_names
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurement, round_measurements
from dex_isaac_mcp.scene.wave import wave
from dex_isaac_mcp.sim.tools.motion import (
    GetJointState,
    GetStats,
    JointState,
    ListPoses,
    Play,
    Playing,
    Poses,
    SetPose,
    SetTargets,
    Step,
    Stepped,
    Targets,
    Wave,
)
from dex_isaac_mcp.sim.tools.wire import Pause, ResetStats
from dex_isaac_mcp.sim.workbench import Workbench


def get_joint_state(command: GetJointState, bench: Workbench, progress: Progress) -> JointState:
    rig = bench.rig
    (positions, speeds), root = rig.engine.joint_state(), rig.engine.body_poses()[0]
    return JointState(
        names=rig.roles.names,
        pos=round_measurements(positions),
        vel=round_measurements(speeds),
        driven_names=list(rig.roles.driven),
        driven_unit=round_measurements(rig.units(positions).round(6)),
        driven_lower=rig.lower[rig.driven].tolist(),
        driven_upper=rig.upper[rig.driven].tolist(),
        driven_target=[round_measurement(target) for target in rig.targets[rig.driven]],
        root_pos=round_measurements(root[:3, 3]),
        root_rot=round_measurements(to_quaternion(root)),
        diverged=str(rig.diverged) if rig.diverged else None,
    )


def get_stats(command: GetStats, bench: Workbench, progress: Progress) -> Stats:
    bench.rig.require_sane()
    return bench.rig.tally.report(bench.rig.roles)


def reset_stats(command: ResetStats, bench: Workbench, progress: Progress) -> Stats:
    bench.rig.require_sane()
    bench.rig.reset_stats()
    return bench.rig.tally.report(bench.rig.roles)


def set_targets(command: SetTargets, bench: Workbench, progress: Progress) -> Targets:
    rig, roles = bench.rig, bench.rig.roles
    if command.unit is None and not command.joints and not command.positions:
        raise BadArgumentError("no target is given", "Give `unit`, `joints` or `positions`.")
    units: dict[str, float] = {}
    if command.unit is not None:
        if len(command.unit) != len(roles.driven):
            message = f"unit has {len(command.unit)} values, and the robot has {len(roles.driven)} driven joints"
            raise BadArgumentError(message, f"Give one for each of {join_names(roles.driven, 24)}; or use `joints`.")
        given = {name: value for name, value in zip(roles.driven, command.unit, strict=True) if value is not None}
        units = roles.for_units().assign(given, "unit")
    named = roles.for_units().assign(command.joints or {}, "joints")
    positions = roles.for_positions().assign(command.positions or {}, "positions")
    if twice := [name for name in positions if name in named]:
        raise BadArgumentError(
            f"{join_names(twice)} is in both joints and positions", "Give each joint in one of them."
        )
    positions = {name: checked_position(rig.joint(name), at, "positions") for name, at in positions.items()}
    return _command(rig, {name: value for name, value in (units | named).items() if name not in positions}, positions)


def list_poses(command: ListPoses, bench: Workbench, progress: Progress) -> Poses:
    return Poses(bench.robot.config.poses)


def set_pose(command: SetPose, bench: Workbench, progress: Progress) -> Targets:
    rig, pose = bench.rig, find_pose(bench.robot.poses, command.name)
    bases = dict(zip(rig.roles.driven, rig.units(rig.targets).clip(0, 1) * command.from_current, strict=True))
    return _command(rig, {name: (1 - command.amount) * bases[name] + command.amount * pose[name] for name in pose}, {})


def _command(rig: Rig, units: Mapping[str, float], positions: Mapping[str, float]) -> Targets:
    legal = {name: min(max(value, 0.0), 1.0) for name, value in units.items()}
    rig.set_targets({**rig.from_units(legal), **positions})
    clamped = [name for name in units if abs(units[name] - legal[name]) > 1e-12]
    return Targets(round_measurements(rig.units(rig.targets)), list(rig.roles.driven), clamped=clamped)


def step(command: Step, bench: Workbench, progress: Progress) -> Stepped:
    _check_recording_room(bench, command.n)
    progress.expect(command.n, "stepping")
    bench.rig.run(command.n, progress)
    return Stepped(bench.rig.steps, round(bench.rig.steps * bench.rig.setup.dt, 9))


def run_wave(command: Wave, bench: Workbench, progress: Progress) -> Stats:
    _check_recording_room(bench, command.n)
    progress.expect(command.n, "waving")
    return wave(bench.rig, command.n, progress)


def _check_recording_room(bench: Workbench, steps: int) -> None:
    if bench.recorder is not None and steps > (left := bench.recorder.steps_left()):
        message = f"{steps:,} steps would take the recording past the limit of {limits.RECORDING_FRAMES:,} frames"
        raise LimitError(message, f"Take at most {left:,} steps, or call sim_record_stop first.")


def play(command: Play, bench: Workbench, progress: Progress) -> Playing:
    if command.playing:
        bench.rig.require_sane()
    bench.playing = command.playing
    return Playing(bench.playing)


def pause(command: Pause, bench: Workbench, progress: Progress) -> Playing:
    return play(Play(playing=False), bench, progress)
