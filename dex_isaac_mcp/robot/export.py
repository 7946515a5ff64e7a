"""robot_export."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.gains import GAIN_NAMES
from dex_isaac_mcp.config.joints import Drive
from dex_isaac_mcp.config.robot import config_text
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.engines.isaac.export import write_articulation_config
from dex_isaac_mcp.engines.isaac.staging import kit_findings
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.load import is_usd
from dex_isaac_mcp.models.usd.layer import write_layer
from dex_isaac_mcp.models.usd.writer import identifiers, write_robot
from dex_isaac_mcp.robot.files import destination, reference_to, relocated, source_of
from dex_isaac_mcp.robot.tools import Exported, ExportFormat
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.scene.load import LoadedRobot, RobotSource, prepare_robot
from dex_isaac_mcp.settings import DEFAULT_DT, Settings

_SUFFIXES: dict[ExportFormat, tuple[str, ...]] = {
    "json": (".json",),
    "usd": (".usda", ".usd", ".usdc"),
    "isaaclab_2.3": (".py",),
    "isaaclab_3.0": (".py",),
}


def export(request: dict[str, Any]) -> Any:
    settings, kind = Settings.from_env(), _format(request)
    source = source_of(request, settings)
    plan = prepare_robot(
        replace(source, options=replace(source.options, engine="isaac")), settings
    )  # No hulls are needed.
    suffix = ".usdc" if kind == "usd" and not is_usd(source.model.source) else _SUFFIXES[kind][0]
    path = destination(request, source, settings.home / "exports", plan.name, suffix)
    result = Exported(str(path), kind, str(source.model.source))
    if kind == "json":
        config = replace(plan.config, name=plan.name, actuator=plan.gains.as_actuator(plan.roles))
        with atomic_write(path) as partial:
            partial.write_text(config_text(relocated(source, config, path.parent)), encoding="utf-8")
        return dump(replace(result, warnings=_of_the_daemon(plan)))
    if kind == "usd":
        result = _to_usd(source, plan, path, result)
        return dump(replace(result, warnings=[*(result.warnings or ()), *_left_to_the_json(plan)]))
    folder = path.with_name(f"{path.stem}_usd")
    for name in ("robot.usda", "model.usdc"):
        destination(
            {**request, "path": folder / name, "overwrite": request["overwrite"] or not request["path"]},
            source,
            folder,
            "",
            "",
        )
    with atomic_write(path) as partial:
        names, files = write_articulation_config(
            plan.name, plan.setup, plan.gains, kind == "isaaclab_3.0", partial, folder
        )
    warnings = [*_not_carried(plan, "an ArticulationCfg", is_copy=True), *_of_the_daemon(plan)]
    return dump(replace(result, files=list(map(str, files)), renamed=_renamed(names), warnings=warnings))


def _format(request: dict[str, Any]) -> ExportFormat:
    suffix = Path(request["path"] or "").suffix.lower()
    fitting = [kind for kind, suffixes in _SUFFIXES.items() if suffix in suffixes or not request["path"]]
    if request["format"] in fitting or (not request["format"] and (len(fitting) == 1 or not request["path"])):
        return request["format"] or fitting[0]
    hint = "Give .json for json; .usda, .usd or .usdc for usd; and .py with the format isaaclab_2.3 or isaaclab_3.0."
    raise BadArgumentError(f"the path's suffix {suffix!r} does not settle or fit the format", hint)


def _to_usd(source: RobotSource, plan: LoadedRobot, path: Path, result: Exported) -> Exported:
    model, gains = plan.setup.model, plan.gains
    with atomic_write(path) as partial:
        if is_usd(model.source):
            skipped = write_layer(model, gains, partial, reference_to(Path(model.source), path.parent))
            warnings = [f"USD has no drive for a spherical joint: {join_names(skipped)}."] * bool(skipped)
            warnings += map(str, kit_findings(model))
            return replace(result, warnings=[*warnings, *_not_carried(plan, "the layer", is_copy=False)])
        drives = {name: Drive(*(getattr(gains, gain)[name] for gain in GAIN_NAMES)) for name in plan.roles.names}
        joints = tuple(replace(joint, drive=drives.get(joint.name, joint.drive)) for joint in model.joints)
        model = replace(model, joints=joints, root_pose=source.model.root_pose)
        write_robot(
            replace(model, self_collisions=plan.setup.solver.self_collisions), partial, plan.setup.fix_root_link
        )
    repairs = [f"As in the copy: {each.message}" for each in model.findings if each.severity != "info"]
    warnings = [*_not_carried(plan, "USD", is_copy=True), *repairs]
    return replace(result, renamed=_renamed(identifiers(plan.roles.names)), warnings=warnings)


def _not_carried(plan: LoadedRobot, into: str, is_copy: bool) -> list[str]:
    config = plan.config
    model = plan.setup.model
    lost: dict[str, object] = {"couplings": config.couplings}
    if is_copy:
        lost["tendons"] = model.tendons
        lost["the constant bias of actuators"] = any(joint.bias for joint in model.movable)
        lost["for PhysX, a gravity compensation that is not whole"] = any(
            link.gravity_compensation not in (0, 1) for link in model.merged_links().values()
        )
    else:
        lost["solver.filtered_pairs"] = config.solver.filtered_pairs
        lost["the filter of links that overlap at the start"] = model.overlapping
    names = [name for name, is_used in lost.items() if is_used]
    return [f"These are not carried into {into}: {join_names(names)}."] if names else []


def _left_to_the_json(plan: LoadedRobot) -> list[str]:
    """Loaded by itself, a USD is held fixed, starts nearest 0, has every joint driven that no other moves, and has
    its gains of 0 sized anew.
    """
    model = plan.setup.model
    free = [joint for joint in model.movable if not joint.mimic and joint.name not in model.in_loops]
    lost = {
        "passive_joints": any(joint.name in plan.roles.passive for joint in free),
        "init_joint_pos": any(plan.start[joint.name] != joint.clamp(0.0) for joint in free),
        "fix_root_link": not plan.setup.fix_root_link,
        "actuator": any(not getattr(plan.gains, gain)[name] for gain in GAIN_NAMES for name in plan.roles.powered),
    }
    names = [name for name, is_used in lost.items() if is_used]
    return [f"To load it here as it is now, use a robot JSON with this one's {join_names(names)}."] * bool(names)


def _of_the_daemon(plan: LoadedRobot) -> list[str]:
    dt = plan.setup.dt
    return [f"The gains were tuned at a step of {dt:g} s, which the file does not hold."] * (dt != DEFAULT_DT)


def _renamed(names: dict[str, str]) -> dict[str, str]:
    return {ours: theirs for ours, theirs in names.items() if ours != theirs}


if __name__ == "__main__":
    serve(export)
