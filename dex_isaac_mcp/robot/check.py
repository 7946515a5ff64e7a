"""The worker of `robot_check`, which gathers every finding on a robot and describes its joints."""

from collections.abc import Iterator
from dataclasses import replace

from dex_isaac_mcp.config.findings import RobotFinding, error, info, warning
from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.robot import RobotConfig
from dex_isaac_mcp.core.rounding import significant_or_none
from dex_isaac_mcp.core.schema import Json
from dex_isaac_mcp.engines.base import FLOOR, GRAVITY
from dex_isaac_mcp.engines.mujoco.overlaps import Depths, Overlaps
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.models import checks
from dex_isaac_mcp.models.model import Joint, RobotModel
from dex_isaac_mcp.models.model_files import is_usd
from dex_isaac_mcp.robot.files import read_robot
from dex_isaac_mcp.robot.fixes import edit_for
from dex_isaac_mcp.robot.host import CheckRequest
from dex_isaac_mcp.robot.tools import Checked, JointRow
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.source import RobotSource
from dex_isaac_mcp.settings import Settings

_MAX_SUBJECTS = 64


def check(request: CheckRequest) -> Checked:
    """Read the robot, and report its joints and findings."""
    settings = Settings.from_env()
    source = read_robot(request.command, request.daemon_robot, settings)
    robot = _prepare_leniently(source, settings)
    model = source.model
    json_gains = Gains({}, {}, {}, {}).changed(robot.config.actuator, robot.roles)
    return Checked(
        usd=str(model.source),
        movable_joints=len(model.movable),
        total_mass_kg=_round(model.stated_mass) or 0.0,
        colliders=model.num_colliders,
        articulation_roots=list(model.roots),
        loop_joints=[loop.path.rpartition("/")[2] for loop in model.loops],
        joints=[
            _joint_row(joint, json_gains, robot.inertias[joint.name], joint.name in robot.roles.passive)
            for joint in model.movable
        ],
        findings=[_reported(finding, robot, request) for finding in all_findings(robot)],
    )


def _reported(finding: RobotFinding, robot: LoadedRobot, request: CheckRequest) -> RobotFinding:
    """A finding as `robot_check` gives it: with a call that mends it, if there is one, and not too many subjects."""
    edit = edit_for(finding, robot)
    finding = replace(finding, subjects=finding.subjects[:_MAX_SUBJECTS])
    if edit is None:
        return finding
    given = {**vars(request.command), "sim": request.sim if request.daemon_robot else None}
    which_robot = {key: value for key, value in given.items() if value is not None}
    call: dict[str, Json] = {"tool": "robot_edit", "args": {**which_robot, **edit}}
    return replace(finding, call=call)


def all_findings(robot: LoadedRobot) -> list[RobotFinding]:
    """Return the findings from loading a robot and from every further check, errors first."""
    model = robot.setup.model
    needed_efforts = checks.holding_efforts(model, robot.start, GRAVITY)
    findings = [
        *model.findings,
        *robot.findings,
        *checks.check_mass_ratios(model),
        *checks.check_inertia_sizes(model),
        *checks.check_efforts(model, needed_efforts, robot.gains, robot.roles.powered),
        *checks.check_stiffness(model, robot.gains, robot.inertias, robot.setup.dt),
        *checks.check_acceleration_drives(model),
        *_check_overlaps(robot),
        *_check_for_kit(model),
    ]
    return sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))


def _prepare_leniently(source: RobotSource, settings: Settings) -> LoadedRobot:
    """Prepare the robot. If its robot JSON does not fit the model, make that a finding and do without the JSON."""
    try:
        return prepare_robot(source, settings)
    except BadFileError as fault:
        words = {word.strip("',.:") for word in fault.message.split()}
        joints = [joint.name for joint in source.model.movable if joint.name in words]
        code = "start_outside_limits" if "init_joint_pos puts" in fault.message else "bad_robot_json"
        message = f"{fault.message}. The model was therefore checked without this robot JSON."
        finding = error(code, joints, message, fault.hint)
        return prepare_robot(replace(source, config=RobotConfig(usd=source.config.usd), findings=[finding]), settings)


def _check_for_kit(model: RobotModel) -> list[RobotFinding]:
    if not is_usd(model.source):
        return []
    from dex_isaac_mcp.engines.isaac.staging import kit_findings  # Importing USD is slow.

    return kit_findings(model)


def _check_overlaps(robot: LoadedRobot) -> Iterator[RobotFinding]:
    try:
        overlaps = Overlaps(robot.setup)
    except BadFileError as fault:
        yield error("engine_refuses", (), f"{fault.message}.", fault.hint)
        return
    if depths := overlaps.colliding(robot.setup.start):
        message = f"Colliders overlap in the start pose, which can kick or jam the joints: {describe_depths(depths)}."
        fix = (
            "Move them apart with init_joint_pos or spawn_pos in the robot JSON. If two links overlap by design, "
            "list the pair in solver.filtered_pairs."
        )
        yield warning("overlap", (name for pair in depths for name in pair if name != FLOOR), message, fix)
    if depths := overlaps.jointed(robot.setup.start):
        message = f"Links that share a joint overlap: {describe_depths(depths)}."
        fix = "Nothing needs to change, because links that share a joint do not collide with each other."
        yield info("jointed_overlap", (name for pair in depths for name in pair), message, fix)


def describe_depths(depths: Depths) -> str:
    """List the deepest overlaps, for a message."""
    pairs = (f"{first} and {second} by {depth * 1000:.1f} mm" for (first, second), depth in depths.items())
    return join_names(pairs, 4)


def _joint_row(joint: Joint, json_gains: Gains, inertia: float, is_passive: bool) -> JointRow:
    """Describe a joint, with any gain that the robot JSON gives in place of the file's."""
    stiffness = _round(json_gains.stiffness.get(joint.name, joint.drive.stiffness))
    damping = _round(json_gains.damping.get(joint.name, joint.drive.damping))
    effort = _round(json_gains.effort.get(joint.name, joint.drive.effort))
    velocity = _round(json_gains.velocity.get(joint.name, joint.drive.velocity))
    is_acceleration = joint.drive.acceleration and joint.name not in json_gains.stiffness
    has_no_drive = joint.drive.effort is None and (stiffness, damping, effort) == (0, 0, None)
    limits = [_round(joint.lower), _round(joint.upper)]
    return JointRow(
        name=joint.name,
        type=joint.type,
        limits=None if limits == [None, None] else limits,
        stiffness=stiffness,
        damping=damping,
        effort=0.0 if has_no_drive else effort,
        velocity=velocity or None,
        inertia=_round(inertia) or 0.0,
        drive_type="acceleration" if is_acceleration else None,
        equivalent_force_stiffness=_round((stiffness or 0) * inertia) if is_acceleration else None,
        mimic=dict(vars(joint.mimic)) if joint.mimic else None,
        passive=is_passive or None,
    )


def _round(value: float | None) -> float | None:
    return significant_or_none(value, 7)
