"""Explains why a joint does not meet its tuning goal."""

import math
from dataclasses import replace
from typing import Literal

from dex_isaac_mcp.measure.response.step import StepRecording, worst_metrics
from dex_isaac_mcp.measure.tools.response import Limit, TunedJoint
from dex_isaac_mcp.measure.tuning.poses import TuningPose
from dex_isaac_mcp.measure.tuning.search import GainSearch
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.rig import Rig

FEWEST_SETTLING_STEPS = 6  # No gains settle, with any margin, in fewer physics steps than this.

Cause = Limit | Literal["other_joints"]

_LIMITS_TO_LIFT: dict[Limit, tuple[str, ...]] = {
    "effort": ("effort",),
    "velocity": ("velocity",),
    "effort_and_velocity": ("effort", "velocity"),
}


def find_binding_limits(rig: Rig, search: GainSearch, failing: list[str]) -> dict[str, Cause]:
    """For each failing joint, the limit without which it would meet its goal, if there is one.

    A joint may fail only because another failing joint disturbs it. So before its own limit is blamed, it is tried
    with that limit in place and the others' lifted.
    """
    binding: dict[str, Cause] = {}
    for limit, lifted in _LIMITS_TO_LIFT.items():
        unexplained = [name for name in failing if name not in binding]
        if not unexplained:
            break
        unlimited = {joint: math.inf for name in unexplained for joint in coupled_joints(rig, name)}
        for name in search.joints_that_would_pass(unexplained, dict.fromkeys(lifted, unlimited)):
            own = coupled_joints(rig, name)
            others = {joint: math.inf for joint in unlimited if joint not in own}
            is_disturbed = others and search.joints_that_would_pass([name], dict.fromkeys(lifted, others))
            binding[name] = "other_joints" if is_disturbed else limit
    return binding


def explain_failure(rig: Rig, name: str, responses: list[StepRecording], limit: Cause | None) -> str:
    """Say why the joint misses its goal, what to change, and how near the search came."""
    joint = rig.joint(name)
    effort_limit = f"effort limit of {rig.gains.effort[name]:g} {joint.effort_unit}"
    lowest_speed = min(rig.gains.velocity[coupled] for coupled in coupled_joints(rig, name))
    velocity_limit = f"velocity limit of {lowest_speed:g} {joint.unit}/s"
    if limit == "effort" and any(response.usage.ends_saturated for response in responses):
        why = f"The joint cannot hold its load within its {effort_limit}. Raise the effort limit."
    elif limit == "effort":
        why = f"The joint cannot accelerate fast enough within its {effort_limit}. Raise the limit or `settling_time`."
    elif limit == "effort_and_velocity":
        why = f"The {effort_limit} and the {velocity_limit} both make the joint too slow. "
        why += "Raise both limits, or raise `settling_time`."
    elif limit == "velocity":
        why = f"The {velocity_limit} makes the joint too slow. Raise the limit or `settling_time`."
    elif limit == "other_joints":
        why = "This joint's own limits are not the cause: it meets the goal once those of the other failing joints are "
        why += "lifted. Fix those joints, and tune again."
    else:
        why = "No gains that meet the goal were found, even without the joint's effort and velocity limits. "
        why += "Tune the joints that carry it too, or check it with sim_range_test."
    best = worst_metrics(responses)
    settling = "does not settle" if best.settling_time is None else f"settles in {best.settling_time:.3g} s"
    return (
        f"{why} With the best gains found, the joint {settling}, overshoots by {best.overshoot:.1%} and has a "
        f"steady-state error of {best.steady_error:.2g} {joint.unit}."
    )


def fail_if_impossible(rig: Rig, row: TunedJoint, settling_time: float, effort_needed: float | None) -> TunedJoint:
    """Fail the row, whatever the search found, if the joint is too weak or the goal too quick for the time step.

    Args:
        settling_time: The goal's, in seconds.
        effort_needed: The effort that some pose needs, if that is over the joint's limit.
    """
    if effort_needed:
        unit = rig.joint(row.joint).effort_unit
        limit = rig.gains.effort[row.joint]
        reason = (
            f"The joint cannot hold its load in every pose: its effort limit is {limit:g} {unit}, "
            f"and one pose needs {effort_needed:.3g} {unit}. Raise the effort limit."
        )
        return replace(row, met=False, limit="effort", reason=reason)
    shortest = FEWEST_SETTLING_STEPS * rig.setup.dt
    if row.met and settling_time < shortest * (1 - 1e-9):
        reason = (
            f"With a time step of {rig.setup.dt:.3g} s, the simulator cannot show a settling time under "
            f"{shortest:.3g} s. Start it with a smaller --dt, or raise `settling_time`."
        )
        return replace(row, met=False, limit="time_step", reason=reason)
    return row


def untestable_row(rig: Rig, name: str, present_pose: TuningPose) -> TunedJoint:
    """The row of a joint that could not take a step in any pose."""
    links = present_pose.touches.get(name)
    why = f"Every test step ends in a contact ({' and '.join(links)})" if links else "There is no room for a test step"
    return TunedJoint(
        joint=name,
        stiffness=rig.gains.stiffness[name],
        damping=rig.gains.damping[name],
        met=False,
        reason=f"{why}, so the joint could not be tuned. Try a smaller `step`, or start from another pose.",
        before=None,
        after=None,
        limit="contact" if links else None,
    )
