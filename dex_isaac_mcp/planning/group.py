"""The joints that a motion commands, and those that follow them through mimics and couplings."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from dex_isaac_mcp.config.joints import Mimic
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, join_names
from dex_isaac_mcp.models.chains import FEWEST_ARM_JOINTS, chain_to, finger_joints
from dex_isaac_mcp.models.model import RobotModel
from dex_isaac_mcp.models.transforms import Array


@dataclass(frozen=True)
class JointGroup:
    """Driven joints that move together. A "configuration" is an array with a position for each of `names`.

    Attributes:
        names: The joints that are commanded.
        moved: Those, and then the joints that follow them.
        rules: For each of `moved`, how it follows one of `names`. A commanded joint follows itself.
        indices: The place of each of `moved` in the rig's arrays by joint.
        matrix: With `offsets`, the same rules as arrays: the moved joints are at `matrix @ configuration + offsets`.
        lower: The least position of each of `names` that keeps it and its followers within their limits.
        upper: The greatest such position.
    """

    names: tuple[str, ...]
    moved: tuple[str, ...]
    rules: tuple[Mimic, ...]
    indices: Array = field(compare=False)
    matrix: Array = field(compare=False)
    offsets: Array = field(compare=False)
    lower: Array = field(compare=False)
    upper: Array = field(compare=False)

    def configuration(self, positions: Array) -> Array:
        """Take the group's configuration out of positions by joint, and bring it within the limits."""
        return np.asarray(positions[self.indices[: len(self.names)]].clip(self.lower, self.upper))

    def expand(self, configurations: Array) -> Array:
        """Give the positions of `moved`, for one configuration or for one in each row."""
        return np.asarray(configurations @ self.matrix.T + self.offsets)

    def placed(self, positions: Array, configuration: Array) -> Array:
        """Give a copy of positions by joint in which the group has this configuration."""
        changed = positions.copy()
        changed[self.indices] = self.expand(configuration)
        return changed

    def bounds_around(self, *configurations: Array) -> tuple[Array, Array]:
        """Give finite limits. A joint that has none may go half a turn beyond these configurations."""
        lower = np.where(np.isfinite(self.lower), self.lower, np.min(configurations, axis=0) - np.pi)
        upper = np.where(np.isfinite(self.upper), self.upper, np.max(configurations, axis=0) + np.pi)
        return lower, upper


def joint_group(roles: Roles, joints: Collection[str]) -> JointGroup:
    """Make the group of the driven joints that move these joints."""
    rules = _rules(roles)
    leaders = {rules[name].leader for name in joints}
    names = [name for name in roles.driven if name in leaders]
    moved = names + [name for name, rule in rules.items() if rule.leader in names and name not in names]
    index = {name: place for place, name in enumerate(rules)}
    matrix = np.zeros((len(moved), len(names)))
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for row, name in enumerate(moved):
        rule, joint = rules[name], roles.joints[index[name]]
        column = names.index(rule.leader)
        matrix[row, column] = rule.multiplier
        if rule.multiplier:
            low, high = sorted((limit - rule.offset) / rule.multiplier for limit in (joint.lower, joint.upper))
            if max(low, lower[column]) <= min(high, upper[column]):  # Or the follower is stuck at a limit anyway.
                lower[column], upper[column] = max(low, lower[column]), min(high, upper[column])
    indices = np.array([index[name] for name in moved], int)
    offsets = np.array([rules[name].offset for name in moved])
    own_rules = tuple(rules[name] for name in moved)
    return JointGroup(tuple(names), tuple(moved), own_rules, indices, matrix, offsets, lower, upper)


@lru_cache(maxsize=8)
def arm_of(model: RobotModel, roles: Roles, link: str) -> JointGroup:
    """Make the group that moves a link. The fingers of a hand on an arm are not in it, even for a link of theirs."""
    fingers = finger_joints(model)
    chain = [joint.name for joint in chain_to(model, link)]
    if len(arm := [name for name in chain if name not in fingers]) >= FEWEST_ARM_JOINTS:
        chain = arm
    refuse_loops(model, chain)
    group = joint_group(roles, chain)
    if not group.names:
        hint = "Name a link further out on the robot, or add its joints to driven_joints in the robot JSON."
        raise BadArgumentError(f"no driven joint moves {link}", hint)
    return group


def refuse_loops(model: RobotModel, joints: Collection[str]) -> None:
    """Raise if one of these joints is part of a closed loop, whose other joints a plan could not work out."""
    if looped := [name for name in joints if name in model.in_loops]:
        raise UnsupportedError(
            f"motion cannot be planned for joints in a closed loop: {join_names(looped)}",
            "Move them with sim_set_targets, or describe the linkage with mimic joints.",
        )


def _rules(roles: Roles) -> dict[str, Mimic]:
    """For each joint, the joint at the head of its chain of mimics and couplings, and how it follows that one."""
    direct = {coupling.follower: Mimic(coupling.leader, coupling.ratio) for coupling in roles.couplings}
    direct |= {joint.name: joint.mimic for joint in roles.joints if joint.mimic}
    rules = {}
    for name in roles.names:
        rule = Mimic(name)
        for _ in direct:
            if not (step := direct.get(rule.leader)):
                break
            rule = Mimic(step.leader, rule.multiplier * step.multiplier, rule.multiplier * step.offset + rule.offset)
        rules[name] = rule
    return rules
