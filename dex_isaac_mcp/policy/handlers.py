"""Runs a policy in the daemon, where it stays in control afterwards."""

from dataclasses import replace

from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.control.controller import PolicyController, PolicySource
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import is_fitting_dt, policy_gains, put_at_start, set_up_robot
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import CancelledError, UnsupportedError, WrongStateError
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.rollout import Rollout
from dex_isaac_mcp.policy.run_report import report_run, robot_warnings
from dex_isaac_mcp.policy.staging import put_prop
from dex_isaac_mcp.policy.tools.run import PolicyRun, RunInDaemon
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.sim.tools.props import SpawnObject
from dex_isaac_mcp.sim.workbench import Workbench


class _ReplacedGains:
    """The gains that policies have put in place of the simulator's own, so that one's do not pass to the next."""

    def __init__(self) -> None:
        self._own: dict[tuple[str, str, float], float] = {}  # By the gain, the joint and the policy's value.

    def remember(self, own: Gains, new: Gains) -> None:
        for gain in GAIN_NAMES:
            for joint, value in getattr(new, gain).items():
                self._own[gain, joint, value] = own.value(gain, joint)

    def undone(self, gains: Gains) -> Gains:
        """These gains without what a policy has set. A value that the user has set since then stays."""
        own = {
            gain: {joint: self._own.get((gain, joint, value), value) for joint, value in getattr(gains, gain).items()}
            for gain in GAIN_NAMES
        }
        return gains.with_values(**own)


def run_policy(command: RunInDaemon, bench: Workbench, progress: Progress) -> PolicyRun:
    """Hand control to a policy or take it back, and run it. After an error, the scene is as it was."""
    if command.stop:
        return _stop(bench, progress)
    file = PolicyFile.open(command.policy, bench.settings) if command.policy else _present_file(bench)
    before = bench.scene.save()
    try:
        controller, warnings = _controller_for(file, command, bench)
        rollout = Rollout(bench.rig, controller, command.seconds, command.clip).run(progress)
        return report_run(rollout, file.name, bench.settings, warnings)
    except CancelledError:
        raise
    except BaseException:
        bench.scene.restore(before)
        raise


def _present(bench: Workbench) -> PolicyController:
    if not bench.policy:
        raise WrongStateError("no policy is in control of this simulator", "To start one, give `policy`.")
    return bench.policy


def _present_file(bench: Workbench) -> PolicyFile:
    controller = _present(bench)
    return PolicyFile(controller.source.path, controller.policy.config, bench.settings)


def _stop(bench: Workbench, progress: Progress) -> PolicyRun:
    file = _present_file(bench)
    result = report_run(Rollout(bench.rig, _present(bench), 0).run(progress), file.name, bench.settings, [])
    bench.rig.controller = None
    verdict = "The policy is no longer in control. The robot keeps its gains and its last targets until sim_reset."
    return replace(result, verdict=verdict)


def _controller_for(file: PolicyFile, command: RunInDaemon, bench: Workbench) -> tuple[PolicyController, list[str]]:
    """Go on with the policy that is in control, if it is this one and its robot is up. Otherwise start afresh."""
    rig, present = bench.rig, bench.policy
    source = PolicySource(file.path, file.network_path.stat().st_mtime_ns)
    if not (present and present.source == source and present.policy.config == file.config):
        return _start(file, source, command.command, bench)
    given = tuple(present.command) if command.command is None else command.command
    if rig.diverged or present.has_fallen(state := present.read(rig)) or present.has_dropped(state):
        controller, warnings = _start(file, source, given, bench)
        return controller, ["The robot had fallen or dropped its prop, so it was put back at its start.", *warnings]
    present.command = present.policy.checked_command(given)
    if policy_gains(file.config, present.policy.joints, rig.gains) != rig.gains:
        return present, ["The gains have been changed, and are no longer the policy's. sim_reset undoes that."]
    return present, []


def _start(
    file: PolicyFile, source: PolicySource, command: tuple[float, ...] | None, bench: Workbench
) -> tuple[PolicyController, list[str]]:
    """Set the simulator's own first robot up for the policy, at its start. Its motors and payloads stay."""
    scene, rig, config = bench.scene, bench.rig, file.config
    loaded = scene.as_loaded
    dt = loaded.setup.dt if is_fitting_dt(config, loaded.setup.dt) else None
    robot = set_up_robot(bench.source, config, bench.settings, dt)
    policy = Policy(config, file.network, robot.start)
    checked = policy.checked_command(command)
    changes = _structural_changes(loaded.setup, robot.setup)
    if bench.backend.reloads:
        scene.replace_first_robot(replace(robot, options=loaded.options))
    elif changes:
        message = f"the policy needs {', '.join(changes)}, and this engine cannot change that once it has started"
        raise UnsupportedError(message, "Put it into the robot JSON and the daemon's --dt, and call sim_reload.")
    replaced = bench.state_of(_ReplacedGains)
    own = replaced.undone(rig.gains)
    untouched = [name for name, effort in loaded.gains.effort.items() if own.effort[name] == effort]
    gains = own.with_values(effort={name: robot.gains.effort[name] for name in untouched})
    rig.set_gains(policy_gains(config, policy.joints, gains))
    replaced.remember(own, rig.gains)
    put_at_start(rig, robot.setup.start, robot.setup.robots[0].pose)
    put_prop(scene, file)
    if config.prop:
        bench.spawned[rig.props[config.prop.name].link] = SpawnObject(**vars(config.prop))
    rig.steps = 0
    warnings = robot_warnings(robot, rig, config)
    if changes:
        warnings.append(f"For this policy the simulator now has {', '.join(changes)}. sim_reset undoes that.")
    return PolicyController(policy, rig, checked, source), warnings


def _structural_changes(old: Setup, new: Setup) -> list[str]:
    """What a policy needs that takes a new engine."""
    changes = []
    if old.fix_root_link != new.fix_root_link:
        changes.append("a free base")
    if old.dt != new.dt:
        changes.append(f"a physics step of {new.dt:.4g} s")
    if any(was.armature != now.armature for was, now in zip(old.model.movable, new.model.movable, strict=True)):
        changes.append("another armature")
    return changes
