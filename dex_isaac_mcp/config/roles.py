"""Which joints are commanded, which follow, and which are left to a constraint."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from dex_isaac_mcp.config.findings import Finding, warning
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.robot import Coupling, RobotConfig
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, did_you_mean, join_names, short_repr


@dataclass(frozen=True)
class Roles:
    """A joint that is neither driven, nor passive, nor a follower is held at its start position by its drive.

    In `couplings`, a leader comes before its followers.
    """

    joints: tuple[JointSpec, ...]
    driven: tuple[str, ...]
    passive: tuple[str, ...]
    couplings: tuple[Coupling, ...]

    @property
    def names(self) -> list[str]:
        return [joint.name for joint in self.joints]

    @property
    def powered(self) -> list[str]:
        """The joints that have a drive."""
        return [name for name in self.names if name not in self.passive]

    def for_gains(self) -> Selector:
        return Selector(self.powered, dict.fromkeys(self.passive, "it is passive, so it has no drive"))

    def for_positions(self) -> Selector:
        return Selector(self.driven, self._undriven())

    def for_units(self) -> Selector:
        reason = "it has no limits, so 0..1 means nothing for it; give it in `positions` of sim_set_targets"
        unlimited = {joint.name: reason for joint in self.joints if not joint.limited}
        return Selector([name for name in self.driven if name not in unlimited], unlimited | self._undriven())

    def _undriven(self) -> dict[str, str]:
        reasons = {name: "it is not among driven_joints" for name in self.names if name not in self.driven}
        reasons.update(dict.fromkeys(self.passive, "it is passive, so a constraint sets its position"))
        reasons.update({each.follower: f"it follows {each.leader!r} by a coupling" for each in self.couplings})
        return reasons


def assign_roles(
    config: RobotConfig, joints: Sequence[JointSpec], loops: Sequence[Sequence[str]], findings: list[Finding]
) -> Roles:
    """`loops` names the joints around each closed chain."""
    names = [joint.name for joint in joints]
    couplings = _in_order(config.couplings, names)
    followers = {coupling.follower for coupling in couplings}
    chosen = _matching(config.driven_joints, names, "driven_joints")
    passive = _matching(config.passive_joints, names, "passive_joints")
    if passive is None:
        passive = _constrained(joints, loops, chosen, findings) - followers
    for name in passive:
        if name in followers or name in (config.driven_joints or ()):
            other = "the follower of a coupling" if name in followers else "named in driven_joints"
            raise BadArgumentError(f"the joint {name!r} is passive, and also {other}", "Make it one or the other.")
    for coupling in couplings:
        if coupling.leader in passive:
            message = f"the leader {coupling.leader!r} is passive, so it has no target to follow"
            raise BadArgumentError(message, "Choose a driven joint as the leader.")
    if contested := [joint.name for joint in joints if joint.mimic and joint.name not in passive]:
        message = "Mimic joints have a drive of their own, which fights the leader's unless their targets agree"
        fix = "List them in passive_joints to avoid that."
        findings.append(warning("mimic_driven", contested, f"{message}: {join_names(contested)}.", fix))
    undriven = passive | followers
    driven = [name for name in names if (chosen is None or name in chosen) and name not in undriven]
    return Roles(tuple(joints), tuple(driven), tuple(name for name in names if name in passive), couplings)


def _matching(patterns: Sequence[str] | None, names: list[str], where: str) -> set[str] | None:
    selector = Selector(names)
    return None if patterns is None else {name for each in patterns for name in selector.select(each, where)}


def _constrained(
    joints: Sequence[JointSpec], loops: Sequence[Sequence[str]], chosen: set[str] | None, findings: list[Finding]
) -> set[str]:
    """Mimic followers, and the joints of a loop that neither the robot JSON nor the model drives."""
    mimics = {joint.name for joint in joints if joint.mimic}
    if chosen is not None:
        return mimics.union(*loops) - chosen
    driven = {joint.name for joint in joints if joint.drive.stiffness or joint.drive.is_motor} - mimics
    for loop in loops:
        if loop and not (driven | mimics).intersection(loop):
            driven.add(loop[0])
            message = f"No joint of the loop {join_names(loop)} has a drive, so {loop[0]} is driven."
            findings.append(warning("loop_undriven", loop, message, "Set driven_joints."))
    return mimics.union(*loops) - driven


def _in_order(couplings: Sequence[Coupling], names: list[str]) -> tuple[Coupling, ...]:
    by_follower: dict[str, Coupling] = {}
    for coupling in couplings:
        for name in (coupling.leader, coupling.follower):
            if name not in names:
                hint = f"{did_you_mean(name, names)}A coupling takes exact names: {join_names(names, 24)}."
                raise NotFoundError(f"unknown joint {short_repr(name)} in couplings", hint)
        if coupling.follower in by_follower:
            raise BadArgumentError(f"the joint {coupling.follower!r} follows two leaders", "Keep one of its couplings.")
        by_follower[coupling.follower] = coupling
    try:
        order = TopologicalSorter({name: [each.leader] for name, each in by_follower.items()}).static_order()
        return tuple(by_follower[name] for name in order if name in by_follower)
    except CycleError as error:
        raise BadArgumentError(
            f"couplings go in a circle: {join_names(error.args[1])}", "Remove one of them."
        ) from None
