"""Compares one policy's runs on two engines: where they part, and whether a property of the robot accounts for it.

Two gaits that differ at all drift out of step, so only the first second is compared joint by joint. A property accounts
for the gap if changing it on one engine makes that second like the other engine's.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import set_up_robot
from dex_isaac_mcp.errors import BadArgumentError, DivergedError
from dex_isaac_mcp.live.diagnosis.trace import MotionTrace, read_trace, rms
from dex_isaac_mcp.media.charts import Curves, Line, Marker, Panel
from dex_isaac_mcp.media.plots import chart_to_png
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.goals import describe_goal_errors
from dex_isaac_mcp.policy.host.requests import CompareRequest
from dex_isaac_mcp.policy.rollout import Rollout
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.tools.run import Explanation, PolicyComparison, PolicyRun
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.stats import round_estimate
from dex_isaac_mcp.settings import Settings

log = logging.getLogger(__name__)

_PARTED = 0.05  # rad or m
_COMPARED_SECONDS = 1.0
_SAME = {"mean_velocity": 0.1, "goal_error": 0.01, "goal_angle": 0.1}  # The differences that do not matter.
_ACCOUNTS = 0.5  # The share of the gap that a change must close.
_FACTORS = (0.0, 0.25, 0.5, 0.8, 1.25, 2.0, 4.0)
_FLOOR_FRICTIONS = (0.2, 0.3, 0.45, 0.6, 0.8, 1.0, 1.5)


class _Variant(NamedTuple):
    cause: str
    change: str
    robot: LoadedRobot


def compare(request: CompareRequest) -> PolicyComparison:
    """The worker's entry point."""
    runs = request.runs
    if not all(run.trace for run in runs):
        raise BadArgumentError("a run was too short to compare", "Give more `seconds`, or call policy_check.")
    first, second = traces = [read_trace(Path(str(run.trace))) for run in runs]
    steps = min(first.steps, second.steps)
    differences = np.abs(first.arrays["joint_pos"][:steps] - second.arrays["joint_pos"][:steps])
    parted = np.flatnonzero(differences.max(axis=1) > _PARTED)
    parted_at = round(float(parted[0] + 1) * first.dt, 6) if len(parted) else None
    worst = int(np.argmax(differences[parted[0]] if len(parted) else differences.max(axis=0)))
    joint = first.columns("joint_pos")[worst]
    early = min(steps, max(1, round(_COMPARED_SECONDS / first.dt)))
    gap = float(rms(differences[:early].ravel()))
    varied = 0 if runs[0].engine != "isaac" else 1
    file = PolicyFile.open(request.policy, Settings.from_env())
    goal = traces[1 - varied].arrays["joint_pos"][:early]
    explanations = explain_gap(file, runs[varied].engine, runs[varied].command, goal, gap) if gap > 1e-4 else []
    plot = Path(first_trace := str(runs[0].trace)).with_name(f"{Path(first_trace).stem}-{runs[1].engine}.png")
    plot.write_bytes(chart_to_png(_chart(runs, traces, worst, parted_at)))
    agree = _agree(*runs, have_parted=bool(parted_at))
    sentences = [_outcomes(*runs, agree)]
    if parted_at:
        sentences.append(f"The runs part at {parted_at:g} s, first in {joint}.")
        sentences.append(_account(explanations, runs[varied].engine))
    else:
        sentences.append(f"No joint ever differs by over {_PARTED:g} rad.")
    return PolicyComparison(
        engines=[run.engine for run in runs],
        verdict=" ".join([*sentences, "This is one command, from one start."]),
        agree=agree,
        fell=[run.fell for run in runs],
        mean_velocity=[run.mean_velocity for run in runs],
        parted_at=parted_at,
        joint=joint if parted_at else None,
        gap=round_estimate(gap),
        explanations=explanations,
        traces=[str(run.trace) for run in runs],
        plot=str(plot),
    )


def explain_gap(file: PolicyFile, engine: str, command: list[float], goal: Array, gap: float) -> list[Explanation]:
    """For each property, find the change on an embedded engine that brings its joints nearest to `goal`.

    Args:
        goal: (actions, joints). The other engine's positions.
        gap: How far this engine is from them unchanged.
    """
    log.info("changing gains, friction and armature on %s", engine)
    robot = set_up_robot(file.read_robot(engine), file.config, file.settings)
    policy = Policy(file.config, file.network, robot.start)
    best: dict[str, Explanation] = {}
    for variant in _variants(robot):
        rig = new_scene(file, variant.robot).rig
        controller = PolicyController(policy, rig, np.array(command))
        try:
            rollout = Rollout(rig, controller, len(goal) * file.config.dt).run(Progress())
        except DivergedError:
            continue
        positions = rollout.signal("joint_pos")[1:, policy.joints.acted]
        closed = round(1 - float(rms((positions - goal).ravel())) / gap, 2) if len(positions) == len(goal) else -np.inf
        if variant.cause not in best or closed > best[variant.cause].gap_closed:
            best[variant.cause] = Explanation(variant.cause, variant.change, closed)
    return sorted(best.values(), key=lambda explanation: -explanation.gap_closed)


def _variants(robot: LoadedRobot) -> Iterator[_Variant]:
    setup, gains = robot.setup, robot.gains

    def with_joints(key: str, new: Callable[[float], float]) -> LoadedRobot:
        joints = tuple(replace(joint, **{key: new(getattr(joint, key))}) for joint in setup.model.joints)  # type: ignore[arg-type]
        return replace(robot, setup=replace(setup, model=replace(setup.model, joints=joints)))

    for factor in _FACTORS:
        change = f"{factor:g} times as much"
        for key in ("stiffness", "damping"):
            if factor and any(getattr(gains, key).values()):
                values = {name: factor * value for name, value in getattr(gains, key).items()}
                yield _Variant(key, change, replace(robot, gains=gains.with_values(**{key: values})))
        for cause, key in (("joint friction", "friction"), ("armature", "armature")):
            if any(getattr(joint, key) for joint in setup.model.movable):
                yield _Variant(cause, change, with_joints(key, factor.__mul__))
    if robot.options.engine == "mujoco" and setup.solver.soft_contacts and setup.model.floor:
        rigid = replace(setup, solver=replace(setup.solver, soft_contacts=False))
        yield _Variant("contact model", "rigid contacts in place of the MJCF's soft ones", replace(robot, setup=rigid))
    for added in (0.001, 0.01):
        yield _Variant("armature", f"{added:g} kg·m² more", with_joints("armature", added.__add__))
    for friction in () if setup.fix_root_link else _FLOOR_FRICTIONS:
        yield _Variant(
            "ground friction", f"a coefficient of {friction:g}", replace(robot, setup=setup.with_friction(friction))
        )


def _agree(first: PolicyRun, second: PolicyRun, have_parted: bool) -> bool:
    """Where there is no velocity or goal to judge by, the joints must have stayed together."""
    if first.fell or second.fell or first.dropped or second.dropped:
        return (first.fell, first.dropped) == (second.fell, second.dropped)
    judged = [
        np.abs(np.subtract(getattr(first, name), getattr(second, name))).max() <= allowed
        for name, allowed in _SAME.items()
        if getattr(first, name) is not None
    ]
    return all(judged) if judged else not have_parted


def _outcomes(first: PolicyRun, second: PolicyRun, agree: bool) -> str:
    def outcome(run: PolicyRun) -> str:
        if run.fell or run.dropped:
            return f"{'falls' if run.fell else 'drops its prop'} after {run.seconds:g} s"
        if run.mean_velocity:
            pairs = zip(COMMAND_ELEMENTS["velocity"], run.mean_velocity, strict=True)
            return f"stays up with {', '.join(f'{name} {value:.2f}' for name, value in pairs)}"
        errors = {"distance": run.goal_error, "angle": run.goal_angle}
        known = {name: error for name, error in errors.items() if error is not None}
        return f"ends {describe_goal_errors(known)} from the goal" if known else "runs to the end"

    how = "agree" if agree else "disagree"
    return f"The engines {how}: on {first.engine} it {outcome(first)}, and on {second.engine} it {outcome(second)}."


def _account(explanations: list[Explanation], engine: str) -> str:
    best = next(iter(explanations), None)
    if best and best.gap_closed >= _ACCOUNTS:
        return (
            f"The {best.cause} can account for it: {best.change} on {engine} closes {best.gap_closed:.0%} of the gap "
            "in the first second."
        )
    most = f" The best change, of {best.cause}, closes {best.gap_closed:.0%}." if best and best.gap_closed > 0 else ""
    return (
        f"No one change of gains, friction or armature closes half of the gap in the first second.{most} What is left "
        "is how the engines model contacts and solve a step."
    )


def _chart(runs: tuple[PolicyRun, PolicyRun], traces: list[MotionTrace], joint: int, parted_at: float | None) -> Curves:
    marker = Marker("they part", parted_at) if parted_at else None

    def panel(title: str, unit: str, signal: Callable[[MotionTrace], Array], seconds: float = np.inf) -> Panel:
        lines = []
        for run, trace, role in zip(runs, traces, ("result", "before"), strict=True):
            times = trace.dt * np.arange(1, trace.steps + 1)
            lines.append(Line(run.engine, times[times <= seconds], signal(trace)[times <= seconds], role))  # type: ignore[arg-type]
        return Panel(title, lines, unit, marker=marker)

    name = traces[0].columns("joint_pos")[joint]
    panels = [panel(name, "rad or m", lambda trace: trace.arrays["joint_pos"][:, joint], (parted_at or 0) + 1.5)]
    if "height" in traces[0].arrays:
        panels.append(panel("the base's height", "m", lambda trace: trace.arrays["height"]))
    if "command_error" in traces[0].arrays:
        title = f"the error of the command's {traces[0].columns('command')[0].removesuffix('_error')}"
        panels.append(panel(title, "SI units", lambda trace: trace.arrays["command_error"][:, 0]))
    return Curves(f"The policy on {runs[0].engine} and on {runs[1].engine}", "time (s)", panels, wide_panels=True)
