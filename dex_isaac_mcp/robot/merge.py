"""Merges the robot JSONs of two robots into one, for `robot_attach`.

A pattern in either JSON means only that robot's joints, so each is replaced by the exact names that it selects. What
a JSON leaves to its model stays left out. A gain that was estimated is thus estimated again, for the whole robot.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeVar

from dex_isaac_mcp.config.gains import DRIVE_PARAMETERS, actuator_values, values_by_joint
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import Actuator, GainValue, RobotConfig, Solver
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.scene.load import LoadedRobot

T = TypeVar("T")

_JOINT_KEYS = ("joint_damping", "joint_armature", "joint_friction")


def merge_configs(robot: LoadedRobot, part: LoadedRobot, prefix: str) -> RobotConfig:
    """Return the JSON of `robot` with the settings of `part` added, under `prefix`. Its models are not changed.

    Raises:
        BadArgumentError: If two poses or two sensors would have the same name.
    """
    _check_names(robot, part, prefix)
    first, second = _spelled_out(robot, ""), _spelled_out(part, prefix)
    gains: dict[str, Any] = {
        gain: _joined(getattr(first.actuator, gain), getattr(second.actuator, gain)) for gain in DRIVE_PARAMETERS
    }
    properties: dict[str, Any] = {key: _joined(getattr(first, key), getattr(second, key)) for key in _JOINT_KEYS}
    merged = replace(
        first,
        init_joint_pos=first.init_joint_pos | second.init_joint_pos,
        couplings=first.couplings + second.couplings,
        actuator=Actuator(**gains),
        solver=_merge_solvers(robot, part, prefix),
        payloads=first.payloads + second.payloads,
        sensors=first.sensors + second.sensors,
        poses=first.poses | second.poses,
        **properties,
    )
    if all(config.driven_joints is None and config.passive_joints is None for config in (first, second)):
        return merged
    roles = part.roles.with_prefix(prefix)
    return replace(
        merged, driven_joints=robot.roles.driven + roles.driven, passive_joints=robot.roles.passive + roles.passive
    )


def can_collide(model: RobotModel, first: str, second: str) -> bool:
    """Whether two links could ever collide. Those that are welded together or share a joint never do."""
    heads = model.welded_to
    if heads[first] == heads[second]:
        return False
    for child, parent in ((first, second), (second, first)):
        joint = model.carrier.get(heads[child])
        if joint and heads[joint.parent] == heads[parent]:
            return False
    return True


def _spelled_out(robot: LoadedRobot, prefix: str) -> RobotConfig:
    """Return a robot's JSON with `prefix` and exact names in all keys but the solver and the joints' roles."""
    config, roles = robot.config, robot.roles

    def renamed(values: Mapping[str, T]) -> dict[str, T]:
        return {prefix + name: values[name] for name in roles.names if name in values}

    def by_joint(value: GainValue, joints: Selector, key: str) -> GainValue:
        return renamed(values_by_joint(value, joints, key))

    movable = Selector(roles.names)
    start = movable.assign(config.init_joint_pos, "init_joint_pos", first_wins=True)
    # A joint that follows another starts where its leader puts it, unless it is given a position by its exact name.
    followers = {coupling.follower for coupling in roles.couplings}
    followers.update(joint.name for joint in roles.joints if joint.mimic)
    start = {name: value for name, value in start.items() if name in config.init_joint_pos or name not in followers}
    gains: dict[str, Any] = {gain: renamed(values) for gain, values in actuator_values(config.actuator, roles).items()}
    properties: dict[str, Any] = {key: by_joint(getattr(config, key), movable, key) for key in _JOINT_KEYS}
    return replace(
        config,
        init_joint_pos=renamed(start),
        couplings=roles.with_prefix(prefix).couplings,
        actuator=Actuator(**gains),
        payloads=tuple(replace(payload, link=prefix + payload.link) for payload in config.payloads),
        sensors=tuple(
            replace(sensor, name=prefix + sensor.name, link=prefix + sensor.link) for sensor in config.sensors
        ),
        poses={prefix + name: renamed(values) for name, values in robot.poses.items()},
        **properties,
    )


def _joined(first: dict[str, float | None], second: dict[str, float | None]) -> GainValue:
    return first | second or None


def _merge_solvers(robot: LoadedRobot, part: LoadedRobot, prefix: str) -> Solver:
    """Where the two robots' switches differ, list the pairs of links that the lost switch kept from colliding."""
    first, second = robot.config.solver, part.config.solver
    self_collisions = first.self_collisions or second.self_collisions
    filter_start_overlaps = first.filter_start_overlaps and second.filter_start_overlaps
    filtered: list[tuple[str, str]] = []
    for own, own_prefix in ((robot, ""), (part, prefix)):
        model, solver = own.setup.model, own.config.solver
        pairs = list(solver.filtered_pairs)
        if self_collisions and not solver.self_collisions:
            solid = [link.name for link in model.links if link.colliders]
            pairs += [pair for pair in combinations(solid, 2) if can_collide(model, *pair)]
        if not filter_start_overlaps:
            pairs += model.overlapping
        filtered += [(own_prefix + one, own_prefix + other) for one, other in pairs]
    return Solver(
        pos_iters=max(first.pos_iters, second.pos_iters),
        vel_iters=max(first.vel_iters, second.vel_iters),
        self_collisions=self_collisions,
        filtered_pairs=tuple(dict.fromkeys(filtered)),
        filter_start_overlaps=filter_start_overlaps,
    )


def _check_names(robot: LoadedRobot, part: LoadedRobot, prefix: str) -> None:
    sensors = ([sensor.name for sensor in own.setup.model.sensors] for own in (robot, part))
    for kind, (taken, wanted) in {"poses": (robot.poses, part.poses), "sensors": tuple(sensors)}.items():
        if clashes := [prefix + name for name in wanted if prefix + name in taken]:
            message = f"two {kind} would have the same name: {join_names(clashes, 4)}"
            raise BadArgumentError(message, "Choose another prefix.")
