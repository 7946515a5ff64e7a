"""Plants faults in a policy JSON. It knows only the format, and none of the product's code."""

import copy
import random
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Fault = Callable[[Json, random.Random], str | None]
"""Changes a policy JSON in place, and says what it did. It gives None where it does not apply."""


def _term(policy: Json, chance: random.Random, *names: str) -> Json:
    terms: list[Json] = [term for term in policy["observations"] if term["term"] in names]
    return chance.choice(terms)


def _times(value: Any, factor: float) -> Any:
    return {name: each * factor for name, each in value.items()} if isinstance(value, dict) else value * factor


def joint_order(policy: Json, chance: random.Random) -> str | None:
    joints = policy["joints"]
    half = len(joints) // 2
    orders = {
        "sorted": sorted(joints),
        "reversed": joints[::-1],
        "every third": joints[0::3] + joints[1::3] + joints[2::3],
        "halves exchanged": joints[half:] + joints[:half],
        "shuffled": chance.sample(joints, len(joints)),
    }
    name = chance.choice([name for name, order in orders.items() if order != joints])
    policy["joints"] = orders[name]
    return f"joints {name}"


def history(policy: Json, chance: random.Random) -> str | None:
    if "history" not in policy:
        return None
    wrong = chance.choice([{"layout": "frame"}, {"first": "newest"}, {"layout": "frame", "first": "newest"}])
    policy["history"].update(wrong)
    return f"history {wrong}"


def term_scale(policy: Json, chance: random.Random) -> str | None:
    term = _term(
        policy, chance, "base_lin_vel", "base_ang_vel", "projected_gravity", "command", "joint_pos", "joint_vel"
    )
    factors = {"projected_gravity": [9.81], "joint_pos": [57.3, 4], "joint_vel": [20, 0.05, 57.3]}
    factor = chance.choice(factors.get(term["term"], [0.25, 2, 4, 5]))
    term["scale"] = term.get("scale", 1) * factor
    return f"{term['term']} x {factor}"


def action_scale(policy: Json, chance: random.Random) -> str | None:
    factor = chance.choice([0.25, 0.5, 2, 4])
    policy["action_scale"] *= factor
    return f"action_scale x {factor}"


def sign(policy: Json, chance: random.Random) -> str | None:
    term = _term(policy, chance, "base_lin_vel", "base_ang_vel", "projected_gravity", "command")
    term["scale"] = -term.get("scale", 1)
    return f"{term['term']} negated"


def frame(policy: Json, chance: random.Random) -> str | None:
    term = _term(policy, chance, "base_lin_vel", "base_ang_vel")
    term["frame"] = "world"
    return f"{term['term']} in the world frame"


def rate(policy: Json, chance: random.Random) -> str | None:
    policy["dt"] = chance.choice([0.004, 0.01, 0.04, 0.1])
    return f"dt {policy['dt']}"


def gains(policy: Json, chance: random.Random) -> str | None:
    factor = chance.choice([0.25, 0.5, 2, 4, 1 / 57.29578])
    for key in chance.choice([["stiffness"], ["stiffness", "damping"]]):
        policy[key] = _times(policy[key], factor)
    return f"gains up to {key} x {factor:.3g}"


def term_order(policy: Json, chance: random.Random) -> str | None:
    terms = policy["observations"]
    first = chance.randrange(len(terms) - 1)
    terms[first], terms[first + 1] = terms[first + 1], terms[first]
    return f"{terms[first]['term']} before {terms[first + 1]['term']}"


# Each fault, with the code of the finding that names it.
FAULTS: dict[Fault, str] = {
    joint_order: "joint_order",
    history: "history",
    term_scale: "scale",
    action_scale: "scale",
    sign: "sign",
    frame: "frame",
    rate: "rate",
    gains: "gains",
    term_order: "term_order",
}


def planted(policy: Json, count: int, seed: int) -> tuple[Json, list[tuple[str, str]]]:
    """A copy of a policy JSON with some different faults, and for each its code and what was done."""
    chance = random.Random(seed)
    spoiled = copy.deepcopy(policy)
    faults: list[tuple[str, str]] = []
    for fault in chance.sample(list(FAULTS), len(FAULTS)):
        if len(faults) < count and (description := fault(spoiled, chance)):
            faults.append((FAULTS[fault], description))
    return spoiled, faults
