"""Why a joint does not meet its goal."""

import math
from dataclasses import replace

from dex_isaac_mcp.measure.response.step import Response, worst
from dex_isaac_mcp.measure.tools.response import Figures, Limit, TunedJoint
from dex_isaac_mcp.measure.tuning.drives import Drive
from dex_isaac_mcp.measure.tuning.poses import Pose
from dex_isaac_mcp.measure.tuning.search import Search
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.rig import Rig

FEWEST_STEPS = 6  # No gains settle in fewer steps of the engine with any margin.


def binding_limits(rig: Rig, search: Search, failing: list[str]) -> dict[str, Limit]:
    """A limit binds if the joint meets its goal without it."""
    found: dict[str, Limit] = {}
    trials: list[tuple[Limit, tuple[str, ...]]] = [
        ("effort", ("effort",)),
        ("velocity", ("velocity",)),
        ("effort_and_velocity", ("effort", "velocity")),
    ]
    for limit, gains in trials:
        if open_names := [name for name in failing if name not in found]:
            freed = dict.fromkeys(set().union(*(coupled_joints(rig, name) for name in open_names)), math.inf)
            found |= dict.fromkeys(search.would_meet(open_names, dict.fromkeys(gains, freed)), limit)
    return found


def reason_for(rig: Rig, drive: Drive, responses: list[Response], limit: Limit | None) -> str:
    joint, name = drive.joint, drive.joint.name
    effort = f"its effort limit of {rig.gains.effort[name]:g} {joint.effort_unit}"
    speed = f"velocity limit of {min(rig.gains.velocity[each] for each in coupled_joints(rig, name)):g} {joint.unit}/s"
    if limit == "effort" and any(each.strain.ends_saturated for each in responses):
        why = f"It cannot hold its load within {effort}. Raise that"
    elif limit == "effort":
        why = f"It cannot accelerate fast enough within {effort}. Raise that, or allow more time"
    elif limit == "effort_and_velocity":
        why = f"Both {effort} and the {speed} forbid it. Raise both, or allow more time"
    elif limit == "velocity":
        why = f"The {speed} forbids it. Raise that, or allow more time"
    else:
        why = (
            "No gains were found, even without its own limits. Tune the joints that carry it too, or see sim_range_test"
        )
    return f"{why}. The best found {_in_words(worst(responses), joint.unit)}."


def _in_words(figures: Figures, unit: str) -> str:
    settles = "does not settle" if figures.settling_time is None else f"settles in {figures.settling_time:.3g} s"
    return f"{settles}, with {figures.overshoot:.1%} overshoot and an error of {figures.steady_error:.2g} {unit}"


def overruled(rig: Rig, row: TunedJoint, seconds: float, needed: float | None) -> TunedJoint:
    """Whatever the search found: the joint is too weak for some pose, or the goal too quick for the engine to show."""
    if needed:
        told = f"its effort limit is {rig.gains.effort[row.joint]:g} {rig.joint(row.joint).effort_unit}"
        why = f"It cannot hold its load in every pose: {told}, and one needs {needed:.3g}. Raise that limit."
        return replace(row, met=False, limit="effort", reason=why)
    if seconds < (least := FEWEST_STEPS * rig.setup.dt) * (1 - 1e-9) and row.met:
        why = f"Steps of {rig.setup.dt:.3g} s cannot show a settling time under {least:.3g} s. Use a smaller --dt."
        return replace(row, met=False, limit="time_step", reason=why)
    return row


def untestable(rig: Rig, name: str, pose: Pose) -> TunedJoint:
    touch, gains = pose.touches.get(name), (rig.gains.stiffness[name], rig.gains.damping[name])
    why = f"Every step ends in a contact ({' and '.join(touch)})" if touch else "It has no room for a step"
    return TunedJoint(name, *gains, False, f"{why}, so its gains stay.", None, None, limit="contact" if touch else None)
