"""Says in words which joints meet the goal, and what their gains are good for."""

from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.measure.tools.response import APPLIED, NOT_APPLIED, Autotune, TuningResult
from dex_isaac_mcp.measure.tuning.conditions import Conditions
from dex_isaac_mcp.measure.tuning.demands import Demands
from dex_isaac_mcp.measure.tuning.margins import DelayMargins
from dex_isaac_mcp.measure.wording import count_of, sentence_listing
from dex_isaac_mcp.scene.rig import Rig

_FAST_LOOP_SECONDS = 1e-3  # Few controllers have less latency than this.


def describe_conditions(command: Autotune, conditions: Conditions, demands: Demands, has_loaded_copies: bool) -> str:
    """Say what the gains are good for, and what they are not."""
    names = demands.least_stiffness.keys()
    where = "over the joints' whole ranges" if command.poses > 1 else "in the present pose only"
    turned = [name for name in names if name in conditions.turned]
    gravity = "with gravity as the robot is mounted now"
    if len(turned) == len(names):
        gravity = "with gravity from any side"
    elif turned:
        gravity += " and from any side on its fingers"
    if command.payloads:
        masses = " to ".join(f"{payloads[0].mass:g}" for payloads in conditions.payloads)
        carried = f"{masses} kg centred within {100 * command.payload_offset:g} cm of {conditions.tool.link}"
        carried += " in place of what it holds now" if conditions.held else ""
    elif conditions.held:
        carried = f"{join_names(f'{name} ({mass:g} kg)' for name, mass in conditions.held.items())} held or not"
    else:
        carried = "no payload but those that are set (for others, give `payloads`)"
    sentences = [f"The new gains are good for resting {where}, {gravity}, and with {carried}."]
    if len(conditions.payloads[-1]) and not has_loaded_copies:
        sentences.append("Kit cannot add a payload, so the settling was measured with the robot as it is.")
    if turned:
        sentences.append("The settling was measured with gravity as it is now.")
    if demands.grip_force:
        sentences.append(
            f"Each fingertip presses with {demands.grip_force:.3g} N once its targets are 0.1 rad or 1 cm past the "
            "object. sim_grasp_test shows what that holds."
        )
    elif conditions.fingers.intersection(names):
        sentences.append("They allow for no grip force.")
    if demands.standing:
        sentences.append(
            f"They carry the robot standing still on its {len(conditions.legs)} legs on {demands.standing.engine}, "
            "but were not tested for walking."
        )
    elif demands.why_not_standing or command.stance is False:
        sentences.append("They are for limbs in the air, and do not carry the body.")
    return " ".join(sentences)


def robot_shortfalls(command: Autotune, demands: Demands, tip_error: float | None, margins: DelayMargins) -> list[str]:
    """Say where the robot as a whole misses the goal, whatever its joints do in their steps."""
    sentences = []
    if demands.why_not_standing:
        sentences.append(
            f"The goal is not met, because the robot could not be stood: {demands.why_not_standing}. To tune its legs "
            "for the air, give stance=false."
        )
    if command.max_tip_error and tip_error is None:
        weak = join_names(demands.too_weak_for_tool, 4)
        sentences.append(f"The tool misses its goal, because these joints cannot hold it in every pose: {weak}.")
    elif command.max_tip_error and tip_error and tip_error > command.max_tip_error:
        sentences.append(f"The tool misses its goal: it rests up to {1000 * tip_error:.3g} mm from its place.")
        if not demands.is_tool_reachable:
            sentences.append("No stiffness meets that goal: the joints' play, or joints not tuned, allow more sag.")
    if margins.together <= 0:
        worst = min(margins.by_joint, key=margins.by_joint.__getitem__)
        sentences.append(
            f"With the gains that the joints end with, the robot is unstable at its control_hz, most of all {worst}. "
            "Tune all the joints, with a higher `max_error` if need be."
        )
    return sentences


def tuning_verdict(result: TuningResult, command: Autotune, shortfalls: list[str], rig: Rig) -> str:
    """The whole verdict, from a result that lacks only that."""
    joints, robot = result.joints, rig.roles.robot
    has_rates = all(rig.gains.value("control_hz", row.joint) for row in joints)
    failing = [row for row in joints if not row.met]
    sentences = [
        f"The goal is met by {len(joints) - len(failing)} of {count_of(len(joints), 'joint')}, stepped in "
        f"{count_of(result.poses, 'pose')}."
    ]
    if failing:
        sentences += sentence_listing("These joints miss it, and keep their gains", (row.joint for row in failing))
        sentences.append(f"The reason for {failing[0].joint}: {failing[0].reason}")
    sentences += shortfalls
    if result.tip_error is not None and result.tip_error <= (command.max_tip_error or 0):
        sentences.append(
            f"The tool rests at most {1000 * result.tip_error:.3g} mm from its place, which is within the goal. That "
            "leaves out the flex of links and gears."
        )
    if len(failing) == len(joints):
        return " ".join([*sentences, "No gains were changed."])
    if failing:
        sentences.append("What follows holds only for the joints that meet the goal.")
    sentences.append(result.good_for)
    if result.delay_margin:
        sentences.append(
            f"They stay stable with up to {1000 * result.delay_margin:.2g} ms of further latency between reading a "
            "position and applying the effort."
        )
        if result.delay_margin < _FAST_LOOP_SECONDS and not has_rates:
            sentences.append(
                "Few controllers are that fast. Before you use them on a real robot, set its `control_hz` and the "
                "rotors' joint_armature, and tune again."
            )
    if command.apply:
        which = f' and added="{robot}"' if robot else ""
        sentences.append(f"{APPLIED} Save them with robot_export{which}.")
    else:
        sentences.append(NOT_APPLIED)
    return " ".join(sentences)
