"""The checks that need no simulation: names, sizes, limits, gains and rates. Some come with repairs to try."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dex_isaac_mcp.config.policy import PolicyConfig, Term
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.network import Network
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.errors import BadFileError, join_names
from dex_isaac_mcp.policy.checking.conventions import USUAL_TERMS, Change, setting
from dex_isaac_mcp.policy.tools.testing import PolicyFinding
from dex_isaac_mcp.scene.load import LoadedRobot

_LONGEST_HISTORY = 100  # The longest that is tried.
_WALKING_DT = (0.002, 0.05)  # s. Walking policies act at 20 to 500 Hz.
_LIMIT_SLACK = 1e-3


def renaming(config: PolicyConfig, known: list[str]) -> Change | None:
    """The change that gives the robot's names to joints that differ only in case, separators or the word `joint`."""

    def plain(name: str) -> str:
        return re.sub(r"joint$|[\W_]", "", name.rpartition("/")[2].casefold())

    by_plain = {plain(name): name for name in known}
    missing = [name for name in config.joints if name not in known]
    if len(by_plain) < len(known) or not missing or any(plain(name) not in by_plain for name in missing):
        return None
    names = {name: by_plain[plain(name)] for name in missing}

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {names.get(key, key): each for key, each in value.items()}
        return value and tuple(names.get(name, name) for name in value)

    maps = {key: renamed(value) for key, value in vars(config).items() if isinstance(value, dict)}
    terms = tuple(replace(term, joints=renamed(term.joints)) for term in config.observations)
    pairs = join_names((f"{old} is {new}" for old, new in names.items()), 3)
    edit = setting(joints=renamed(config.joints), observations=terms, **maps)
    return Change("joint_name", "names", f"the joints have the robot's names: {pairs}", edit)


def size_fault(config: PolicyConfig, network: Network, robot: LoadedRobot) -> BadFileError | None:
    """What is wrong with a policy's sizes."""
    try:
        Policy(config, network, robot.start).try_network()
    except BadFileError as error:
        return error
    return None


def size_repairs(config: PolicyConfig, network: Network, robot: LoadedRobot) -> list[Change]:
    """The changes that give the observations the network's size: another history, or a term more or less."""
    terms = config.observations
    changes = [
        Change(
            "size", "size", f"the history's length is {length}", setting(history=replace(config.history, length=length))
        )
        for length in range(1, _LONGEST_HISTORY + 1)
    ]
    for place, term in enumerate(terms):
        if len(terms) > 1:
            fewer = terms[:place] + terms[place + 1 :]
            changes.append(Change("size", "size", f"the term {term.term} is left out", setting(observations=fewer)))
    for name in USUAL_TERMS:
        if not any(term.term == name or term.input for term in terms):
            for place in range(len(terms) + 1):
                where = f"before {terms[place].term}" if place < len(terms) else "at the end"
                more = (*terms[:place], Term(term=name), *terms[place:])
                changes.append(Change("size", "size", f"the term {name} is added {where}", setting(observations=more)))
    return [change for change in changes if not size_fault(change.apply(config), network, robot)]


def static_findings(config: PolicyConfig, robot: LoadedRobot) -> Iterator[PolicyFinding]:
    """Report values that cannot be right. `robot` has the policy's gains."""
    joints = PolicyJoints(config, robot.start)
    specs = robot.setup.model.movable
    outside = [
        f"{joint.name} at {position:.3g} (its range is {joint.lower:.3g} to {joint.upper:.3g})"
        for joint, position in zip(specs, joints.default, strict=True)
        if abs(joint.clamp(position) - position) > _LIMIT_SLACK
    ]
    if outside:
        message = (
            f"default_pos is outside the joints' limits: {join_names(outside, 4)}. Check that it is in rad, that each "
            "value has the right joint's name, and that this is the robot that the policy was trained on."
        )
        yield PolicyFinding("limits", message)
    gains = robot.gains
    limp = [name for name in config.joints if not gains.stiffness[name]]
    if limp and config.action_mode not in ("velocity", "effort"):
        message = f"The stiffness is 0 for {join_names(limp)}, so no action moves them. Give the training's gains."
        yield PolicyFinding("gains", message)
    if weak := [name for name in config.joints if not gains.effort[name]]:
        yield PolicyFinding("gains", f"The effort limit is 0 for {join_names(weak)}, so no action moves them.")
    if not robot.setup.fix_root_link and not _WALKING_DT[0] <= config.dt <= _WALKING_DT[1]:
        message = (
            f"dt is {config.dt:g} s, which is {1 / config.dt:.3g} actions a second. It is the physics step times the "
            "decimation, and for a policy that walks it is nearly always 0.02."
        )
        yield PolicyFinding("rate", message)
