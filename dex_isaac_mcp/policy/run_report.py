"""Turns a rollout into the result of policy_run, with its trace, its diagnosis and its clip."""

import base64
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS, PolicyConfig
from dex_isaac_mcp.control.robot_setup import joints_with_estimated_gains
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.live.diagnosis.report import diagnose_signals
from dex_isaac_mcp.live.diagnosis.trace import FEWEST_TRACE_STEPS, FORMAT_VERSION, checked_trace
from dex_isaac_mcp.live.tools.watching import Diagnosis
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.files import new_output
from dex_isaac_mcp.policy.gait import foot_contacts, measure_gait
from dex_isaac_mcp.policy.goals import describe_goal_errors, follows_velocity, goal_errors
from dex_isaac_mcp.policy.rollout import SETTLE_SECONDS, Rollout
from dex_isaac_mcp.policy.tools.run import PolicyRun
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.settings import Settings

# A velocity is missed if it is off by more than both: this share of its command, and this much in m/s or rad/s.
_MISSED_SHARE, _MISSED_SPEED = 0.5, 0.2


def report_run(rollout: Rollout, name: str, settings: Settings, warnings: list[str]) -> PolicyRun:
    """Measure a rollout, and write its files. Their names begin with `name`."""
    rig, controller = rollout.rig, rollout.controller
    stem = new_output(settings, f"{name}-{rig.engine.name}")
    contacts = foot_contacts(rig.setup, rollout.touching) if controller.floats else {}
    settled = rollout.velocities[rollout.settled]
    velocity = settled.mean(axis=0) if controller.floats and len(settled) else None
    gait = diagnosis = sheet = None
    if velocity is not None and contacts:
        settled_contacts = {foot: is_down[rollout.settled] for foot, is_down in contacts.items()}
        gait = measure_gait(settled_contacts, rollout.dt, float(np.hypot(*velocity[:2])))
    if len(rollout.actions) >= FEWEST_TRACE_STEPS:
        signals, path = _trace_signals(rollout, contacts), stem.with_suffix(".npz")
        with atomic_write(path) as partial:
            np.savez(partial, **signals)
        diagnosis = diagnose_signals(checked_trace(signals, path), path)
    if rollout.clip:
        rollout.clip.follows = rig.setup.robots[0].links if controller.floats else None
        rollout.clip.write_clip(stem.with_suffix(".gif"))
        sheet = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    first, last = rollout.states[0], rollout.states[-1]
    errors = goal_errors(last, controller.policy)
    return PolicyRun(
        verdict=_verdict(rollout, velocity, errors, diagnosis),
        fell=rollout.fell,
        dropped=rollout.dropped if controller.policy.config.prop else None,
        seconds=rollout.seconds,
        distance=round(float(np.linalg.norm((last.base_pose - first.base_pose)[:2, 3])), 3),
        mean_velocity=None if velocity is None else (velocity.round(3) + 0.0).tolist(),
        command=controller.command.tolist(),
        engine=rig.engine.name,
        physics_dt=rig.setup.dt,
        goal_error=round_estimate(errors["distance"]) if "distance" in errors else None,
        goal_angle=round_estimate(errors["angle"]) if "angle" in errors else None,
        gait=gait,
        diagnosis=diagnosis,
        trace=diagnosis.trace if diagnosis else None,
        clip=str(stem.with_suffix(".gif")) if sheet else None,
        warnings=[*warnings, *controller.policy.network.warnings, *_command_warnings(rollout)],
        png_base64=sheet,
    )


def robot_warnings(robot: LoadedRobot, rig: Rig, config: PolicyConfig) -> list[str]:
    """What was guessed or left out of a robot, and may change how a policy does on it."""
    about_own_gains = ("gains_sized", "effort_zero", "damping_high", "friction_high")
    model = robot.setup.model
    findings = [*model.findings, *robot.findings]
    warnings = [str(each) for each in findings if each.severity != "info" and each.code not in about_own_gains]
    warnings += [text for text in rig.engine.warnings if text not in model.warnings]
    if sized := joints_with_estimated_gains(config, robot):
        warnings.append(
            f"Neither the policy nor the robot states the gains of {join_names(sized)}, so they are "
            "estimated. Give `stiffness` and `damping` in the policy JSON."
        )
    if not rig.setup.ground and not rig.setup.fix_root_link:
        warnings.append("The base is free and there is no floor, so the robot falls unless it can fly.")
    if unlimited := [name for name in config.joints if math.isinf(rig.gains.holding_limit(name))]:
        warnings.append(
            f"Neither the policy nor the robot states an effort limit for {join_names(unlimited)}, so there is none. "
            "A real motor has one: give `effort` in the policy JSON."
        )
    return warnings


def _trace_signals(rollout: Rollout, contacts: dict[str, Array]) -> dict[str, Any]:
    """The signals at the end of each action's period, in the format that live_diagnose reads."""
    rig, controller = rollout.rig, rollout.controller
    config, acted = controller.policy.config, controller.policy.joints.acted
    states = rollout.states[1:]
    signals: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "dt": rollout.dt,
        "joint_names": config.joints,
        "joint_pos": rollout.signal("joint_pos")[1:, acted],
        "joint_vel": rollout.signal("joint_vel")[1:, acted],
        "torque": np.array(rollout.efforts)[1:, acted],
        "effort_limit": [rig.gains.holding_limit(name) for name in config.joints],
        "action": rollout.actions,
        "terminated": np.zeros(len(states)),
    }
    if config.action_mode not in ("velocity", "effort"):
        signals["joint_target"] = rollout.signal("joint_target")[1:, acted]
    if config.action_clip:
        signals["action_limit"] = config.action_clip
    if controller.floats:
        positions = rollout.signal("base_pose")[1:, :3, 3]
        tilts = controller.tilt(rollout.signal("gravity")[1:])
        signals |= {"tilt": tilts, "height": positions[:, 2], "base_xy": positions[:, :2]}
    if contacts:
        signals |= {"foot_names": list(contacts), "foot_contact": np.array(list(contacts.values())).T[1:]}
    if controller.floats and follows_velocity(controller.policy):
        commands = rollout.signal("command")[1:]
        errors = _moving_mean(rollout.velocities[1:], round(1 / rollout.dt)) - commands
        signals |= {"command_names": COMMAND_ELEMENTS["velocity"], "command": commands, "command_error": errors}
    elif names := goal_errors(states[0], controller.policy):
        rows = [list(goal_errors(state, controller.policy).values()) for state in states]
        signals |= {"command_names": [f"{name}_error" for name in names], "command_error": rows}
    return {key: np.asarray(value) for key, value in signals.items()}


def _moving_mean(values: Array, window: int) -> Array:
    """Each row's mean with those before it. A base sways at each step, which is no failure to follow a command."""
    window = max(window, 1)
    sums = values.cumsum(axis=0)
    sums[window:] -= sums[:-window].copy()
    return np.asarray(sums / np.minimum(np.arange(1, len(values) + 1), window)[:, None])


def _command_warnings(rollout: Rollout) -> Iterator[str]:
    controller = rollout.controller
    settings = controller.policy.config.command
    if not controller.policy.is_commanded and settings.kind == "velocity" and controller.command.any():
        yield "This policy observes no command, so `command` has no effect."
    ranges = zip(COMMAND_ELEMENTS[settings.kind], controller.command, settings.ranges or (), strict=False)
    for name, value, (low, high) in ranges:
        if not low <= value <= high:
            yield f"The command's {name} of {value:g} is outside the range of its training, {low:g} to {high:g}."


def _verdict(rollout: Rollout, velocity: Array | None, errors: dict[str, float], diagnosis: Diagnosis | None) -> str:
    controller, engine = rollout.controller, rollout.rig.engine.name
    config = controller.policy.config
    if rollout.fell:
        return f"The robot fell after {rollout.seconds:g} s on {engine}. policy_check looks for a fault in the JSON."
    if rollout.dropped:
        return f"The robot dropped {config.command.body} after {rollout.seconds:g} s on {engine}."
    if not rollout.actions:
        return "No time has passed."
    sentences = [
        f"The {'robot stayed up' if controller.floats else 'policy ran'} for {rollout.seconds:g} s on {engine}."
    ]
    if errors:
        first = describe_goal_errors(goal_errors(rollout.states[0], controller.policy))
        sentences.append(
            f"{config.command.body} began {first} from the goal, and ended {describe_goal_errors(errors)}."
        )
    elif config.command.kind != "velocity" and not config.command.body:
        sentences.append("How near it came to the goal is not known, because its JSON has no `command.body`.")
    elif velocity is not None and follows_velocity(controller.policy):
        rows = list(zip(COMMAND_ELEMENTS["velocity"], velocity, controller.command, strict=True))
        sentences.append(f"It had {', '.join(f'{name} {got:.2f} for {asked:g}' for name, got, asked in rows)}.")
        if missed := [
            name for name, got, asked in rows if abs(got - asked) > max(_MISSED_SHARE * abs(asked), _MISSED_SPEED)
        ]:
            sentences.append(f"So it does not follow its command in {join_names(missed)}: try policy_check.")
    elif controller.floats and velocity is None:
        sentences.append(f"Velocity and gait are measured only after the first {SETTLE_SECONDS:g} s.")
    findings = diagnosis.findings if diagnosis else []
    if codes := dict.fromkeys(each.code for each in findings if not each.stride_harmonic):
        sentences.append(f"The diagnosis found: {join_names(codes)}.")
    if any(each.stride_harmonic for each in findings):
        sentences.append("The diagnosis lists vibration at multiples of the stride's rate, which a sound gait has too.")
    sentences.append("This is one run under one command. policy_stress adds pushes, noise and delay.")
    return " ".join(sentences)
