"""The worker of `robot_attach`, which mounts one robot on a link of another and writes a robot JSON for the two."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.robot import Attachment, RobotConfig, config_text
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import dump, parse
from dex_isaac_mcp.engines.mujoco.overlaps import Depths, Overlaps
from dex_isaac_mcp.errors import BadArgumentError, LimitError, join_names
from dex_isaac_mcp.models.compose import add_robot
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Mount
from dex_isaac_mcp.models.transforms import Array, apply, checked_rotation, inverse
from dex_isaac_mcp.robot.check import all_findings, describe_depths
from dex_isaac_mcp.robot.files import choose_output_path, model_of, read_robot, relocate_config
from dex_isaac_mcp.robot.host import AttachRequest
from dex_isaac_mcp.robot.merge import can_collide, merge_configs
from dex_isaac_mcp.robot.tools import Attach, Attached
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.options import LoadOptions
from dex_isaac_mcp.scene.source import RobotSource, read_source, with_attachment
from dex_isaac_mcp.settings import Settings

# A spigot or a coarse collider accounts for an overlap or a gap of up to this. More is probably a wrong `pos`.
_FIT_METRES = 0.01
_PROBE = "attached part"  # Its name as a second robot in a scene. No prefix can be this, because of the space.


def attach(request: AttachRequest) -> Attached:
    """Join the two robots, look at how they fit, and write their robot JSON."""
    command = request.command
    settings = Settings.from_env()
    checked_rotation(command.rot, "rot")
    robot_source = read_robot(command, request.daemon_robot, settings)
    robot_source.model.find_frame(command.link)
    part_source = read_source(LoadOptions(robot=command.other, ground=False), settings)
    robot, part = prepare_robot(robot_source, settings), prepare_robot(part_source, settings)
    source, prefix = _join(command, robot_source, robot, part_source, part)
    name = f"{robot.name}_with_{part.name}"[:200]
    path = choose_output_path(command, source, settings.home / "robots", name, ".json")
    if path.suffix.lower() != ".json":
        raise BadArgumentError(f"a robot JSON cannot be named {path.name}", "Give a `path` that ends in .json.")

    # The joined model still stands where its file puts it, so the two robots are measured there.
    poses = link_poses(source.model, robot.start)
    base = prefix + part_source.model.links[0].name
    robot, part = _placed(robot, source.model.root_pose), _placed(part, poses[base])
    overlaps = _overlaps_between(robot, part, prefix)
    jamming = {pair: depth for pair, depth in overlaps.items() if can_collide(source.model, *pair)}
    solver = replace(source.config.solver, filtered_pairs=source.config.solver.filtered_pairs + tuple(jamming))
    config = replace(source.config, name=name, solver=solver)
    joined = prepare_robot(replace(source, config=config, config_path=None), settings)  # It may get a start pose.
    findings = all_findings(joined)
    notes = [*_describe_choices(command, robot, part, prefix), *_describe_overlaps(overlaps, jamming)]
    notes += [str(finding) for finding in findings if finding.code in ("raised", "arm_lifted")]
    warnings = [*_check_fit(command, robot, part, overlaps)]
    warnings += [str(finding) for finding in findings if finding.severity != "info"]
    _write(relocate_config(source, joined.config, path.parent), path)
    return Attached(
        path=str(path),
        name=name,
        prefix=prefix,
        base=base,
        added_mass_kg=significant(sum(link.inertial.mass for link in part.setup.model.links), 7),
        driven=list(joined.roles.driven),
        poses=list(joined.poses),
        notes=notes,
        warnings=warnings,
    )


def _join(
    command: Attach, robot_source: RobotSource, robot: LoadedRobot, part_source: RobotSource, part: LoadedRobot
) -> tuple[RobotSource, str]:
    """Return the two as one robot, and the prefix that the part got: the first with which no names clash."""
    prefixes = _default_prefixes(part.name) if command.prefix is None else [command.prefix]
    for prefix in prefixes:
        entry = Attachment(
            usd=model_of(part_source),
            link=command.link,
            prefix=prefix,
            pos=command.pos,
            rot=command.rot,
            variants=part.config.variants,
            xacro_args=part.config.xacro_args,
        )
        try:
            model = with_attachment(robot_source.model, part_source.model, entry)
            config = merge_configs(robot, part, prefix)
        except LimitError:
            raise
        except BadArgumentError:
            if prefix == prefixes[-1]:
                raise
        else:
            break
    nested = [replace(own, link=prefix + own.link, prefix=prefix + own.prefix) for own in part.config.attachments]
    config = replace(config, attachments=(*config.attachments, entry, *nested))
    return replace(robot_source, config=config, model=model), prefix


def _default_prefixes(name: str) -> list[str]:
    """No prefix, then the part's name, and then that name with a number. Each begins a name that USD allows."""
    stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:32].lower()
    if not stem[:1].isalpha():
        stem = f"part_{stem}".rstrip("_")
    return ["", f"{stem}_", *(f"{stem}{number}_" for number in range(2, limits.ROBOTS + 1))]


def _placed(robot: LoadedRobot, base_pose: Array) -> LoadedRobot:
    return replace(robot, setup=replace(robot.setup, model=replace(robot.setup.model, root_pose=base_pose)))


def _overlaps_between(robot: LoadedRobot, part: LoadedRobot, prefix: str) -> Depths:
    """Find where the two overlap in their start poses.

    The part is set down loose for this, because an engine does not compare links that are welded together.
    """
    model = add_robot(robot.setup.model, part.setup.model, _PROBE, Mount(floats=True, self_collisions=False))
    start = np.concatenate([robot.setup.start, part.setup.start])
    solver = replace(robot.setup.solver, self_collisions=False)
    depths = Overlaps(replace(robot.setup, model=model, start=start, ground=False, solver=solver)).colliding(start)
    return {(own, prefix + other.removeprefix(f"{_PROBE}/")): depth for (own, other), depth in depths.items()}


def _check_fit(command: Attach, robot: LoadedRobot, part: LoadedRobot, overlaps: Depths) -> Iterator[str]:
    """Warn if the part is sunk into the robot or hangs clear of it, and say which `pos` would seat it."""
    model = robot.setup.model
    mount = model.find_frame(command.link)
    frame = link_poses(model, robot.start)[mount.link] @ mount.pose
    top = _heights(robot, model.rigid_group(mount.link), frame)
    bottom = _heights(part, part.setup.model.rigid_group(part.setup.model.links[0].name), frame)
    if not (len(top) and len(bottom)):
        return
    gap = float(bottom.min() - top.max())
    x, y, z = command.pos
    seated = f"pos=[{x:g}, {y:g}, {round(z - gap, 4) + 0.0:g}]"
    depth = max(overlaps.values(), default=0.0)
    if depth > _FIT_METRES:
        advice = "Check `pos` and `rot` in a picture."
        if gap < 0:
            advice += f" With {seated} it would sit on the robot, further along the z axis of {command.link}."
        yield f"{part.name} is sunk into the robot, by {depth * 1000:.0f} mm or more. {advice}"
    elif gap > _FIT_METRES and not any(command.pos):
        yield (
            f"{part.name} hangs {gap * 1000:.0f} mm clear of the robot, along the z axis of {command.link}. With "
            f"{seated} it would sit on it."
        )


def _heights(robot: LoadedRobot, links: Iterable[str], frame: Array) -> Array:
    """The z coordinate in `frame` of each vertex of these links' shapes, in the start pose, in metres."""
    model = robot.setup.model
    poses = link_poses(model, robot.start)
    by_name = {link.name: link for link in model.links}
    heights = [
        apply(inverse(frame) @ poses[name], geom.triangles().vertices)[:, 2]
        for name in links
        for geom in by_name[name].colliders or by_name[name].visuals
    ]
    return np.concatenate([np.zeros(0), *heights])


def _describe_overlaps(overlaps: Depths, jamming: Depths) -> Iterator[str]:
    if harmless := {pair: depth for pair, depth in overlaps.items() if pair not in jamming}:
        yield (
            "These links overlap, but never collide, because they are welded together or share a joint: "
            f"{describe_depths(harmless)}."
        )
    if jamming:
        yield (
            "These links overlap at the start, so solver.filtered_pairs lets them pass through each other in every "
            f"pose: {describe_depths(jamming)}."
        )


def _describe_choices(command: Attach, robot: LoadedRobot, part: LoadedRobot, prefix: str) -> Iterator[str]:
    if prefix and command.prefix is None:
        yield f"Some names would clash, so those of {part.name} now begin with {prefix!r}. To choose, give `prefix`."
    without = [own.name for own in (robot, part) if not own.config.solver.self_collisions]
    if len(without) == 2:
        yield "Both robots have self-collisions off, so they also pass through each other."
    elif without:
        yield (
            f"{without[0]} has self-collisions off, so solver.filtered_pairs lists the pairs of its links. They do "
            "collide with the other robot's."
        )
    if ignored := [key for key in ("spawn_pos", "spawn_rot") if getattr(part.config, key)]:
        yield f"`pos` and `rot` place {part.name}, so these keys of its robot JSON are left out: {join_names(ignored)}."
    if robot.config.actuator.stiffness or any(joint.drive.stiffness for joint in robot.roles.joints):
        yield f"{robot.name} keeps its gains, although it now carries more. To tune them again, use sim_autotune."


def _write(config: RobotConfig, path: Path) -> None:
    """Write the robot JSON, unless it is over a limit and so could not be read again."""
    parse(RobotConfig, dump(config), noun="key")
    text = config_text(config)
    if len(text.encode()) > limits.ROBOT_JSON_BYTES:
        message = f"the robot JSON would be over the limit of {limits.ROBOT_JSON_BYTES:,} bytes"
        raise LimitError(message, "Give both robots the same solver.self_collisions, so that no pairs are listed.")
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8")
