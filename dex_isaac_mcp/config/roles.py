"""Decides which joints are commanded, which follow another, and which are left to a constraint."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from dex_isaac_mcp.config.findings import RobotFinding, warning
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import Coupling, RobotConfig
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, choices_hint, join_names, short_repr

_OF_ANOTHER_ROBOT = "it belongs to another robot, and a test is aimed at one robot at a time"


@dataclass(frozen=True)
class Roles:
    """The role of each movable joint.

    A joint that is not driven, passive or a follower is held at its start position by its drive.

    Attributes:
        joints: Every movable joint, in the model's order.
        driven: The joints that take commands.
        passive: The joints with no stiffness, which a constraint moves.
        couplings: In order, so that a leader comes before its followers.
        robot: The name of the robot that a measurement is aimed at. It is empty for the first robot.
        others: While a measurement is aimed at one robot of several, the joints of the others.
    """

    joints: tuple[JointSpec, ...]
    driven: tuple[str, ...]
    passive: tuple[str, ...]
    couplings: tuple[Coupling, ...]
    robot: str = ""
    others: frozenset[str] = frozenset()

    @property
    def names(self) -> list[str]:
        """The names of all movable joints."""
        return [joint.name for joint in self.joints]

    @property
    def powered(self) -> list[str]:
        """The joints that have a drive."""
        return [name for name in self.names if name not in self.passive and name not in self.others]

    def limited_to(self, robot: str, joints: Collection[str]) -> "Roles":
        """Return these roles with only one robot's joints open to commands and to changes of their gains."""
        driven = tuple(name for name in self.driven if name in joints)
        return replace(self, driven=driven, robot=robot, others=frozenset(self.names).difference(joints))

    def with_prefix(self, prefix: str) -> "Roles":
        """Return these roles with `prefix` before the name of every joint."""
        joints = [
            replace(
                joint,
                name=prefix + joint.name,
                mimic=joint.mimic and replace(joint.mimic, leader=prefix + joint.mimic.leader),
            )
            for joint in self.joints
        ]
        couplings = [
            replace(coupling, leader=prefix + coupling.leader, follower=prefix + coupling.follower)
            for coupling in self.couplings
        ]
        driven = tuple(prefix + name for name in self.driven)
        return Roles(tuple(joints), driven, tuple(prefix + name for name in self.passive), tuple(couplings))

    def for_gains(self) -> Selector:
        """Return the selector of the joints whose gains can be set."""
        reasons = dict.fromkeys(self.passive, "it is passive, so it has no drive")
        return Selector(self.powered, reasons | dict.fromkeys(self.others, _OF_ANOTHER_ROBOT))

    def for_positions(self) -> Selector:
        """Return the selector of the joints that take a target in rad or m."""
        return Selector(self.driven, self._reasons_not_driven())

    def for_units(self) -> Selector:
        """Return the selector of the joints that take a target from 0, the lower limit, to 1, the upper limit."""
        reason = "it has no limits, so it takes no target from 0 to 1; use the `positions` argument of sim_set_targets"
        unlimited = {joint.name: reason for joint in self.joints if not joint.limited}
        return Selector([name for name in self.driven if name not in unlimited], unlimited | self._reasons_not_driven())

    def _reasons_not_driven(self) -> dict[str, str]:
        reasons = {name: "it is not among driven_joints" for name in self.names if name not in self.driven}
        reasons.update(dict.fromkeys(self.passive, "it is passive, so a constraint sets its position"))
        for coupling in self.couplings:
            reasons[coupling.follower] = f"it follows {coupling.leader!r} by a coupling"
        return reasons | dict.fromkeys(self.others, _OF_ANOTHER_ROBOT)


def assign_roles(
    config: RobotConfig, joints: Sequence[JointSpec], loops: Sequence[Sequence[str]], findings: list[RobotFinding]
) -> Roles:
    """Give each movable joint its role, from the robot JSON or else from the model.

    Args:
        loops: The names of the joints around each closed chain.
        findings: Gets a warning for a mimic joint that is driven, and for a loop that has no drive.
    """
    names = [joint.name for joint in joints]
    couplings = _order_couplings(config.couplings, names)
    followers = {coupling.follower for coupling in couplings}
    chosen = _select_all(config.driven_joints, names, "driven_joints")
    passive = _select_all(config.passive_joints, names, "passive_joints")
    if passive is None:
        passive = _default_passive(joints, loops, chosen, findings) - followers
    for name in passive:
        if name in followers or name in (config.driven_joints or ()):
            other = "the follower of a coupling" if name in followers else "named in driven_joints"
            raise BadArgumentError(
                f"the joint {name!r} is passive, and also {other}", "Give that joint only one role in the robot JSON."
            )
    for coupling in couplings:
        if coupling.leader in passive:
            message = f"the leader {coupling.leader!r} is passive, so it has no target to follow"
            raise BadArgumentError(message, "Choose a driven joint as the leader.")
    driven_mimics = [joint.name for joint in joints if joint.mimic and joint.name not in passive]
    if driven_mimics:
        message = (
            "These mimic joints have their own drive, which fights the leader's unless the two targets agree: "
            f"{join_names(driven_mimics)}."
        )
        fix = "To avoid that, list them in passive_joints in the robot JSON."
        findings.append(warning("mimic_driven", driven_mimics, message, fix))
    undriven = passive | followers
    driven = [name for name in names if (chosen is None or name in chosen) and name not in undriven]
    return Roles(tuple(joints), tuple(driven), tuple(name for name in names if name in passive), couplings)


def _select_all(patterns: Sequence[str] | None, names: list[str], where: str) -> set[str] | None:
    if patterns is None:
        return None
    selector = Selector(names)
    return {name for pattern in patterns for name in selector.select(pattern, where)}


def _default_passive(
    joints: Sequence[JointSpec], loops: Sequence[Sequence[str]], chosen: set[str] | None, findings: list[RobotFinding]
) -> set[str]:
    """Return the mimic joints, and the joints of loops that neither the robot JSON nor the model drives."""
    mimics = {joint.name for joint in joints if joint.mimic}
    if chosen is not None:
        return mimics.union(*loops) - chosen
    driven = {joint.name for joint in joints if joint.drive.stiffness or joint.drive.is_motor} - mimics
    for loop in loops:
        if loop and not (driven | mimics).intersection(loop):
            driven.add(loop[0])
            message = f"No joint in the closed loop of {join_names(loop)} has a drive, so {loop[0]} is driven."
            fix = "To choose the joint yourself, set driven_joints in the robot JSON."
            findings.append(warning("loop_undriven", loop, message, fix))
    return mimics.union(*loops) - driven


def _order_couplings(couplings: Sequence[Coupling], names: list[str]) -> tuple[Coupling, ...]:
    by_follower: dict[str, Coupling] = {}
    for coupling in couplings:
        for name in (coupling.leader, coupling.follower):
            if name not in names:
                hint = f"{choices_hint(name, names, 'joints', 24)} A coupling takes exact names, and no patterns."
                raise NotFoundError(f"unknown joint {short_repr(name)} in couplings", hint)
        if coupling.follower in by_follower:
            raise BadArgumentError(f"the joint {coupling.follower!r} follows two leaders", "Keep one of its couplings.")
        by_follower[coupling.follower] = coupling
    try:
        order = TopologicalSorter({name: [coupling.leader] for name, coupling in by_follower.items()}).static_order()
        return tuple(by_follower[name] for name in order if name in by_follower)
    except CycleError as error:
        raise BadArgumentError(
            f"these joints' couplings go in a circle: {join_names(error.args[1])}", "Remove one of those couplings."
        ) from None
