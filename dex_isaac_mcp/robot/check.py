"""robot_check."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.config.findings import Finding, error, info, warning
from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.engines.base import FLOOR, GRAVITY
from dex_isaac_mcp.engines.mujoco.overlaps import Depths, Overlaps
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import checks
from dex_isaac_mcp.models.load import is_usd
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.robot.files import source_of
from dex_isaac_mcp.robot.tools import Checked, FindingRow, JointRow
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.scene.load import LoadedRobot, RobotSource, prepare_robot
from dex_isaac_mcp.settings import Settings

_MOST_SUBJECTS = 64


def check(request: dict[str, Any]) -> Any:
    settings = Settings.from_env()
    source = source_of(request, settings)
    plan, model = _planned(source, settings), source.model
    given = Gains({}, {}, {}, {}).changed(plan.config.actuator, plan.roles)
    findings = [
        FindingRow(f.code, f.severity, list(f.subjects[:_MOST_SUBJECTS]), f.message, f.fix) for f in findings_of(plan)
    ]
    return dump(
        Checked(
            usd=str(model.source),
            movable_joints=len(model.movable),
            total_mass_kg=_tidy(model.stated_mass) or 0.0,
            colliders=model.num_colliders,
            articulation_roots=list(model.roots),
            loop_joints=[loop.path.rpartition("/")[2] for loop in model.loops],
            joints=[
                _row(joint, given, plan.inertias[joint.name], joint.name in plan.roles.passive)
                for joint in model.movable
            ],
            findings=findings,
        )
    )


def findings_of(plan: LoadedRobot) -> list[Finding]:
    model = plan.setup.model
    findings = [
        *model.findings,
        *plan.findings,
        *checks.mass_ratios(model),
        *checks.odd_sizes(model),
        *checks.weak_efforts(model, checks.holding_efforts(model, plan.start, GRAVITY), plan.gains, plan.roles.powered),
        *checks.stiff_gains(model, plan.gains, plan.inertias, plan.setup.dt),
        *checks.acceleration_drives(model),
        *_overlaps(plan),
        *_on_kit(model),
    ]
    return sorted(findings, key=lambda each: ("error", "warning", "info").index(each.severity))


def _planned(source: RobotSource, settings: Settings) -> LoadedRobot:
    """A robot JSON that does not fit its model is a finding, and the model is then checked without it."""
    try:
        return prepare_robot(source, settings)
    except BadFileError as fault:
        words = {word.strip("',.:") for word in fault.message.split()}
        code = "start_outside_limits" if "init_joint_pos puts" in fault.message else "bad_robot_json"
        finding = error(
            code, (j.name for j in source.model.movable if j.name in words), f"{fault.message}.", fault.hint
        )
        return prepare_robot(replace(source, config=RobotConfig(usd=source.config.usd), findings=[finding]), settings)


def _on_kit(model: RobotModel) -> list[Finding]:
    if not is_usd(model.source):
        return []
    from dex_isaac_mcp.engines.isaac.staging import kit_findings  # Importing USD is slow.

    return kit_findings(model)


def _overlaps(plan: LoadedRobot) -> Iterator[Finding]:
    def told(depths: Depths) -> str:
        return join_names(
            (f"{first} and {second} by {depth * 1000:.1f} mm" for (first, second), depth in depths.items()), 4
        )

    try:
        overlaps = Overlaps(plan.setup)
    except BadFileError as fault:
        yield error("engine_refuses", (), f"{fault.message}.", fault.hint)
        return
    if depths := overlaps.colliding(plan.setup.start):
        message = f"Colliders overlap at the start, which kicks or jams joints: {told(depths)}."
        fix = "Change init_joint_pos or spawn_pos, or list a pair in solver.filtered_pairs."
        yield warning("overlap", (name for pair in depths for name in pair if name != FLOOR), message, fix)
    if depths := overlaps.jointed(plan.setup.start):
        message = f"Links that share a joint overlap: {told(depths)}."
        yield info("jointed_overlap", (name for pair in depths for name in pair), message, "Such links do not collide.")


def _row(joint: Joint, given: Gains, inertia: float, is_passive: bool) -> JointRow:
    """A gain of the robot JSON stands in for the file's."""
    gains = (_tidy(getattr(given, gain).get(joint.name, getattr(joint.drive, gain))) for gain in GAIN_NAMES)
    stiffness, damping, effort, velocity = gains
    is_acceleration = joint.drive.acceleration and joint.name not in given.stiffness
    has_no_drive = joint.drive.effort is None and (stiffness, damping, effort) == (0, 0, None)
    limits = [_tidy(joint.lower), _tidy(joint.upper)]
    return JointRow(
        joint.name,
        joint.type,
        None if limits == [None, None] else limits,
        stiffness,
        damping,
        0.0 if has_no_drive else effort,
        velocity or None,
        _tidy(inertia) or 0.0,
        drive_type="acceleration" if is_acceleration else None,
        equivalent_force_stiffness=_tidy((stiffness or 0) * inertia) if is_acceleration else None,
        mimic=dict(vars(joint.mimic)) if joint.mimic else None,
        passive=is_passive or None,
    )


def _tidy(value: float | None) -> float | None:
    return significant_or_none(value, 7)


if __name__ == "__main__":
    serve(check)
