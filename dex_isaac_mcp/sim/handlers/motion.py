"""The handlers of the tools that set targets, advance time and read the robot's state."""

from collections.abc import Mapping

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.poses import check_position, find_pose
from dex_isaac_mcp.errors import BadArgumentError, LimitError, join_names
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene.aiming import aimed_at
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import Stats
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import prefix_of
from dex_isaac_mcp.scene.stats import round_measurement, round_measurements
from dex_isaac_mcp.scene.wave import wave
from dex_isaac_mcp.sim.tools.motion import (
    GetJointState,
    GetStats,
    JointState,
    ListPoses,
    Play,
    PlayState,
    Poses,
    SetPose,
    SetTargets,
    Step,
    StepResult,
    Targets,
    Wave,
)
from dex_isaac_mcp.sim.tools.wire import Pause, ResetStats
from dex_isaac_mcp.sim.workbench import Workbench


def get_joint_state(command: GetJointState, bench: Workbench, progress: Progress) -> JointState:
    """Read the joints and the root. Unlike most handlers, this one also answers after physics has diverged."""
    rig = bench.rig
    positions, speeds = rig.engine.joint_state()
    root = rig.engine.body_poses()[0]
    reads_otherwise = {"encoder_step", "backlash"}.intersection(rig.gains.motor_parameters())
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
        encoder_pos=round_measurements(rig.motors.encoder_readings(positions)) if reads_otherwise else None,
        diverged=str(rig.diverged) if rig.diverged else None,
    )


def get_stats(command: GetStats, bench: Workbench, progress: Progress) -> Stats:
    """Report each joint's travel and tracking error so far."""
    bench.rig.raise_if_diverged()
    return bench.rig.stats.report(bench.rig.roles)


def reset_stats(command: ResetStats, bench: Workbench, progress: Progress) -> Stats:
    """Clear the joint statistics, and report the empty ones."""
    bench.rig.raise_if_diverged()
    bench.rig.reset_stats()
    return bench.rig.stats.report(bench.rig.roles)


def set_targets(command: SetTargets, bench: Workbench, progress: Progress) -> Targets:
    """Set the given targets. `joints` and `positions` each override `unit`, but may not name the same joint."""
    rig = bench.rig
    roles = rig.roles
    if command.unit is None and not (command.joints or command.positions or command.velocities or command.efforts):
        hint = "Give at least one of `unit`, `joints`, `positions`, `velocities` and `efforts`."
        raise BadArgumentError("no target is given", hint)
    velocities = roles.for_positions().assign(command.velocities or {}, "velocities")
    efforts = roles.for_positions().assign(command.efforts or {}, "efforts")
    units: dict[str, float] = {}
    if command.unit is not None:
        if len(command.unit) != len(roles.driven):
            message = f"unit has {len(command.unit)} values, but the robot has {len(roles.driven)} driven joints"
            hint = f"Give one value for each of {join_names(roles.driven, 24)}. To set only some, use `joints`."
            raise BadArgumentError(message, hint)
        given = {name: value for name, value in zip(roles.driven, command.unit, strict=True) if value is not None}
        units = roles.for_units().assign(given, "unit")
    named_units = roles.for_units().assign(command.joints or {}, "joints")
    positions = roles.for_positions().assign(command.positions or {}, "positions")
    if repeated := [name for name in positions if name in named_units]:
        message = f"a target is given in both `joints` and `positions` for {join_names(repeated)}"
        raise BadArgumentError(message, "Give each joint's target in only one of them.")
    positions = {name: check_position(rig.joint(name), value, "positions") for name, value in positions.items()}
    units = {name: value for name, value in (units | named_units).items() if name not in positions}
    rig.refuse_reserved([*units, *positions, *velocities, *efforts])
    if velocities or efforts:
        rig.set_commands(velocities, efforts)
    return _apply_targets(rig, units, positions)


def list_poses(command: ListPoses, bench: Workbench, progress: Progress) -> Poses:
    """Give the poses as the robot JSON has them, with their patterns unexpanded."""
    poses = {}
    for name, robot in bench.scene.contents.robots.items():
        prefix = prefix_of(name)
        for pose, values in (robot.config.poses | bench.scene.saved_poses(name)).items():
            poses[prefix + pose] = {prefix + pattern: value for pattern, value in values.items()}
    return Poses(poses)


def set_pose(command: SetPose, bench: Workbench, progress: Progress) -> Targets:
    """Set the targets to a named pose, or part of the way to it."""
    rig = bench.rig
    pose = find_pose(bench.scene.poses, command.name)
    if command.from_current:
        start = dict(zip(rig.roles.driven, rig.units(rig.targets).clip(0, 1), strict=True))
    else:
        start = dict.fromkeys(pose, 0.0)
    units = {name: (1 - command.amount) * start[name] + command.amount * pose[name] for name in pose}
    return _apply_targets(rig, units, {})


def _apply_targets(rig: Rig, units: Mapping[str, float], positions: Mapping[str, float]) -> Targets:
    """Set targets that are given as fractions of the joints' ranges (`units`), and as rad or m (`positions`)."""
    legal = {name: min(max(value, 0.0), 1.0) for name, value in units.items()}
    rig.set_targets({**rig.from_units(legal), **positions})
    clamped = [name for name in units if abs(units[name] - legal[name]) > 1e-12]
    return Targets(round_measurements(rig.units(rig.targets)), list(rig.roles.driven), clamped=clamped)


def step(command: Step, bench: Workbench, progress: Progress) -> StepResult:
    """Advance physics with the present targets."""
    _check_recording_room(bench, command.n)
    progress.expect(command.n, "stepping")
    bench.rig.run(command.n, progress)
    return StepResult(bench.rig.steps, round(bench.rig.steps * bench.rig.setup.dt, 9))


def run_wave(command: Wave, bench: Workbench, progress: Progress) -> Stats:
    """Move every driven joint through its range, and report how each followed."""
    _check_recording_room(bench, command.n)
    progress.expect(command.n, "waving")
    with aimed_at(bench.scene, command.robot):
        return wave(bench.rig, command.n, progress)


def _check_recording_room(bench: Workbench, steps: int) -> None:
    """Refuse steps that would overfill the open recording."""
    if bench.recorder is None:
        return
    left = bench.recorder.steps_left()
    if steps > left:
        message = f"{steps:,} steps would take the recording past the limit of {limits.RECORDING_FRAMES:,} frames"
        raise LimitError(message, f"Take at most {left:,} steps, or call sim_record_stop first.")


def play(command: Play, bench: Workbench, progress: Progress) -> PlayState:
    """Set whether the daemon's loop steps in real time between requests."""
    if command.playing:
        bench.rig.raise_if_diverged()
    bench.playing = command.playing
    return PlayState(bench.playing)


def pause(command: Pause, bench: Workbench, progress: Progress) -> PlayState:
    """Stop stepping in real time."""
    return play(Play(playing=False), bench, progress)
