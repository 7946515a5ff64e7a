"""Explains why a joint does not meet its tuning goal."""

from dataclasses import replace
from typing import Literal

from dex_isaac_mcp.config.gains import MOTOR_NAMES
from dex_isaac_mcp.measure.response.step import StepRecording, worst_metrics
from dex_isaac_mcp.measure.tools.response import Limit, TunedJoint
from dex_isaac_mcp.measure.tuning.poses import TuningPose
from dex_isaac_mcp.measure.tuning.search import GainSearch, Lifted
from dex_isaac_mcp.scene.linkage import coupled_joints
from dex_isaac_mcp.scene.rig import Rig

FEWEST_SETTLING_STEPS = 6  # No gains settle, with any margin, in fewer physics steps than this.

Cause = Limit | Literal["other_joints"]

# The motor's come first, because without the effort limit there is no torque-speed curve either.
_LIMITS_TO_LIFT: dict[Limit, tuple[str, ...]] = {
    "control_hz": ("control_hz",),
    "delay": ("delay",),
    "backlash": ("backlash",),
    "encoder_step": ("encoder_step",),
    "no_load_speed": ("no_load_speed",),
    "effort": ("effort",),
    "velocity": ("velocity",),
    "effort_and_velocity": ("effort", "velocity"),
    "motor": ("effort", "velocity", "delay", "control_hz", "backlash", "encoder_step"),
}
_MOTOR_FAULTS = {
    "delay": "The command delay of {value:g} s leaves the joint too little time. Raise `settling_time`.",
    "control_hz": (
        "A controller at {value:g} Hz cannot damp the joint at the stiffness that the goal needs. Raise control_hz or "
        "`max_error`. If the model lacks the rotor's inertia, set joint_armature."
    ),
    "backlash": "The joint swings through its backlash of {value:g} {unit}. Raise `step` or `max_overshoot`.",
    "encoder_step": "The joint hunts between its encoder's counts, {value:g} {unit} apart. Raise `step`.",
    "no_load_speed": "Its motor, with a no-load speed of {value:g} {unit}/s, is too slow. Raise `settling_time`.",
}


def find_binding_limits(rig: Rig, search: GainSearch, failing: list[str]) -> dict[str, Cause]:
    """For each failing joint, the limit without which it would meet its goal, if there is one.

    A joint may fail only because another failing joint disturbs it. So before its own limit is blamed, it is tried
    with that limit in place and the others' lifted.
    """
    binding: dict[str, Cause] = {}
    for limit, lifted in _LIMITS_TO_LIFT.items():
        of_motor = [parameter for parameter in lifted if parameter in MOTOR_NAMES]
        unexplained = [
            name
            for name in failing
            if name not in binding and (not of_motor or any(rig.gains.value(each, name) for each in of_motor))
        ]
        if not unexplained:
            continue
        freed = {joint for name in unexplained for joint in coupled_joints(rig, name)}
        for name in search.joints_that_would_pass(unexplained, Lifted(lifted, freed)):
            others = freed - coupled_joints(rig, name)
            if others and search.joints_that_would_pass([name], Lifted(lifted, others)):
                binding[name] = "other_joints"
            else:
                binding[name] = rig.gains.effort_limit_name(name) if limit == "effort" else limit
    return binding


def explain_failure(rig: Rig, name: str, responses: list[StepRecording], limit: Cause | None) -> str:
    """Say why the joint misses its goal, what to change, and how near the search came."""
    joint = rig.joint(name)
    title = "effort limit" if rig.gains.effort_limit_name(name) == "effort" else "stall torque"
    effort_limit = f"{title} of {rig.gains.holding_limit(name):g} {joint.effort_unit}"
    lowest_speed = min(rig.gains.velocity[coupled] for coupled in coupled_joints(rig, name))
    velocity_limit = f"velocity limit of {lowest_speed:g} {joint.unit}/s"
    if limit in _MOTOR_FAULTS:
        why = _MOTOR_FAULTS[limit].format(value=rig.gains.value(limit, name), unit=joint.unit)
    elif limit == "motor":
        why = "The joint meets the goal with an ideal motor, but no one of its motor's limits is the cause by itself. "
        why += "Raise `settling_time` and `max_error`."
    elif limit in ("effort", "stall_torque") and any(response.usage.ends_saturated for response in responses):
        why = f"The joint cannot hold its load within its {effort_limit}. Raise the {title}."
    elif limit in ("effort", "stall_torque"):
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


def fail_if_impossible(
    rig: Rig, row: TunedJoint, settling_time: float, obstacle: tuple[Limit | None, str] | None
) -> TunedJoint:
    """Fail the row, whatever the search found, if its loads forbid the goal or that is too quick for the time step.

    Args:
        settling_time: The goal's, in seconds.
        obstacle: The joint's entry in `Demands.obstacles`, if it has one.
    """
    if obstacle:
        return replace(row, met=False, limit=obstacle[0], reason=obstacle[1])
    shortest = FEWEST_SETTLING_STEPS * rig.setup.dt
    if row.met and settling_time < shortest * (1 - 1e-9):
        reason = (
            f"With a time step of {rig.setup.dt:.3g} s, the simulator cannot show a settling time under "
            f"{shortest:.3g} s. Start it with a smaller --dt, or raise `settling_time`."
        )
        return replace(row, met=False, limit="time_step", reason=reason)
    return row


def slow_controller(rig: Rig, name: str) -> tuple[Limit, str]:
    """The obstacle of a joint whose `control_hz` is too low for the gains that its goal needs."""
    return "control_hz", _MOTOR_FAULTS["control_hz"].format(value=rig.gains.value("control_hz", name))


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
