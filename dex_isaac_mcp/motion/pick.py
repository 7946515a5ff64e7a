"""Picks up a prop: opens the hand, reaches, approaches, closes, lifts, and measures whether the prop is held."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.poses import find_pose
from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names
from dex_isaac_mcp.models.chains import HandTree, hands_of
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.motion.capture import planning_scene
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.motion.fingers import (
    centre_in_palm,
    close_fingers,
    friction_of,
    last_support,
    open_fingers,
    prop_centre,
    prop_pose,
    wait_for_prop,
)
from dex_isaac_mcp.motion.move import blind_spots, explain_touch, explain_tracking_error
from dex_isaac_mcp.motion.requests import Failure, PickPlan, PickRequest, run_planner
from dex_isaac_mcp.motion.tools import Pick, PickResult
from dex_isaac_mcp.planning.group import arm_of
from dex_isaac_mcp.planning.trajectory import Trajectory
from dex_isaac_mcp.planning.wording import length_text
from dex_isaac_mcp.scene.hand import Targets
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import Scene
from dex_isaac_mcp.scene.stats import round_estimate, round_measurements
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.holding import Support, held_props, present_contacts, prop_body, support_of

_REST_SECONDS = 3.0
_CHECK_SECONDS = 0.5
_MOST_CREEP = 0.003  # A prop that slides further than this during the check, in m, is not held.


class Picked(NamedTuple):
    """How a prop was picked: the hand, the fingers' targets before they closed, and its rotation as it lay."""

    palm: str
    opened: Targets
    rotation: Array


@dataclass
class PickMemory:
    """What `sim_place` can use to put each prop down as it stood, and to open the hand no wider than it must."""

    by_prop: dict[str, Picked] = field(default_factory=dict)


def run_pick(executor: Executor, scene: Scene, command: Pick, memory: PickMemory, settings: Settings) -> PickResult:
    """Plan a pick, run it and report."""
    rig, prop = executor.rig, command.object
    hands = _free_hands(executor, scene, command)
    plan: PickPlan | Failure
    palm = hands[0].palm
    notes: list[str] = []
    if wait_for_prop(executor, prop, _REST_SECONDS):
        palm, plan, notes = _plan(executor, scene, hands, command, settings)
    else:
        plan = Failure("grasp", f"{prop} is still moving after {_REST_SECONDS:g} s. Stop it first, with sim_set_state.")
    start = prop_centre(rig, prop)
    slip = None
    if isinstance(plan, Failure):
        failure: Failure | None = Failure(
            plan.kind, f"{plan.reason} {_riders_text(executor, prop)}The robot has not moved."
        )
    else:
        memory.by_prop[prop] = Picked(palm, plan.opened, prop_pose(rig, prop)[:3, :3])
        failure, slip = _execute(executor, plan, prop, palm)
    support = support_of(rig, prop, present_contacts(rig, executor.progress))
    is_in_hand = set(support.links) <= rig.setup.model.subtree(palm)
    lifted = float(prop_centre(rig, prop)[2] - start[2])
    if failure:
        verdict = f"The pick failed at the stage `{failure.kind}`. {failure.reason}"
    else:
        verdict = (
            f"{prop} is held {length_text(lifted)} above where it lay, by friction alone. {_grip_text(support)} It "
            f"slipped {length_text(slip or 0)} during the lift. It was not shaken or turned over."
        )
        notes += _doubts(rig, plan, command) if isinstance(plan, PickPlan) else []
    return PickResult(
        held=failure is None,
        verdict=" ".join([verdict, *notes]),
        stage=failure.kind if failure else None,
        **executor.report(failure),
        object=prop,
        pos=round_measurements(prop_pose(rig, prop)[:3, 3].round(5)),
        lifted=round(lifted, 4) + 0.0,
        fingers=support.links if is_in_hand else [],
        grip_force=round_estimate(support.grip) if is_in_hand else 0.0,
        slip=None if slip is None else round(slip, 5),
    )


def _free_hands(executor: Executor, scene: Scene, command: Pick) -> list[HandTree]:
    """Check the arguments, and give the hands that may pick the prop, the nearest first."""
    rig, model = executor.rig, executor.rig.setup.model
    rig.raise_if_diverged()
    if not rig.prop(command.object).dynamic:
        message = f"the prop {command.object!r} cannot move, so it cannot be picked up"
        raise BadArgumentError(message, "Spawn it again without `static` or `kinematic`.")
    hands = list(hands_of(model))
    if not hands:
        hint = "Load an arm that has one, or mount one on it with robot_attach."
        raise WrongStateError("no arm in the scene carries a gripper or a hand", hint)
    palms = [hand.palm for hand in hands]
    if command.link:
        link = model.find_frame(command.link).link
        hands = [hand for hand in hands if link in model.subtree(hand.palm) or hand.palm in model.subtree(link)]
        if not hands:
            hint = f"The hands are at: {join_names(palms)}."
            raise BadArgumentError(f"{command.link} is not part of an arm with a hand", hint)
    if command.pose:
        with_pose = [hand for hand in hands if command.pose in scene.poses_of(rig.setup.robot_of(hand.palm).name)]
        hands = with_pose or hands
        find_pose(scene.poses_of(rig.setup.robot_of(hands[0].palm).name), command.pose)
    held = held_props(rig, executor.progress)
    free = [hand for hand in hands if hand.palm not in held.values()]
    if not free or held.get(command.object) in palms:
        raise WrongStateError(f"a hand already holds {join_names(held)}", "Set that down first, with sim_place.")
    return sorted(free, key=lambda hand: float(np.linalg.norm(centre_in_palm(rig, command.object, hand.palm))))


def _plan(
    executor: Executor, scene: Scene, hands: list[HandTree], command: Pick, settings: Settings
) -> tuple[str, PickPlan | Failure, list[str]]:
    """The first of these hands that has a plan, with what that plan cannot see. If none has, it is the first hand."""
    now = planning_scene(executor.rig, executor.progress)
    answers = []
    for hand in hands:
        group = arm_of(now.setup.model, now.roles, hand.palm)
        poses = scene.poses_of(now.setup.robot_of(hand.palm).name)
        request = PickRequest(now, group, command.object, hand.palm, command.lift, poses, command.pose)
        answers.append((hand.palm, run_planner(request, settings, executor.progress), blind_spots(now, group)))
        if not isinstance(answers[-1][1], Failure):
            return answers[-1]
    return answers[0]


def _execute(executor: Executor, plan: PickPlan, prop: str, palm: str) -> tuple[Failure | None, float | None]:
    """Run the stages until one fails. Also gives how far the prop slipped in the lift."""
    rig = executor.rig
    others = held_props(rig, executor.progress)
    others.pop(prop, None)
    executor.progress.expect(0, f"reaching for {prop}")
    if plan.opens_first:
        open_fingers(executor, plan.opened)
    if touch := executor.follow(plan.reach, others, settle=0.5):
        return Failure("reach", f"{explain_touch(touch, plan.reach).reason} The arm holds still there."), None
    if stray := explain_tracking_error(executor, plan.reach):
        return Failure("reach", f"The arm did not get to {prop}, and holds still. {stray}"), None
    if not plan.opens_first:
        open_fingers(executor, plan.opened)

    def back_away(approach: Trajectory) -> str:
        open_fingers(executor, plan.opened)
        blocked = executor.follow(approach.backwards(), others, [prop])
        return (
            f"The hand is open, but on its way back {blocked}." if blocked else "The hand is open, and has backed away."
        )

    if touch := executor.follow(plan.approach, others, [prop], settle=0.5):
        why = explain_touch(touch, plan.approach).reason
        return Failure("approach", f"{why} {back_away(plan.approach.until(touch.step))}"), None
    executor.progress.expect(executor.progress.done, f"grasping {prop}")
    support = close_fingers(executor, plan.closed, prop)
    if len(support.links) < 2:
        what = f"only {support.links[0]} touches" if support.links else "no finger touches"
        advice = "Try again." if plan.held_in_rehearsal else "No grasp held in a rehearsal either: it may be too thin."
        return Failure("close", f"The hand closed, but {what} {prop}. {advice} {back_away(plan.approach)}"), None

    start, gripped = prop_centre(rig, prop), centre_in_palm(rig, prop, palm)
    touch = executor.follow(plan.lift, {**others, prop: palm}, [*support.others, *plan.neighbours], settle=0.5)
    lifted = centre_in_palm(rig, prop, palm)
    executor.ramp({}, _CHECK_SECONDS)
    final = centre_in_palm(rig, prop, palm)
    slip = float(np.linalg.norm(final - gripped))
    now = last_support(rig, prop)
    is_off_support = prop_centre(rig, prop)[2] > start[2] + 0.005 and not now.others
    if not touch and is_off_support and np.linalg.norm(final - lifted) < _MOST_CREEP:
        return None, slip
    if touch:
        why = explain_touch(touch, plan.lift).reason
    else:
        why = explain_tracking_error(executor, plan.lift) or _explain_slip(rig, prop, support)
    if now.links:
        executor.follow(plan.lift.until(touch.step if touch else plan.lift.steps).backwards(), {**others, prop: palm})
        return Failure("lift", f"{why} It was set down again. {back_away(plan.approach)}"), slip
    open_fingers(executor, plan.opened)
    return Failure("lift", f"{why} The hand is open, above it."), slip


def _riders_text(executor: Executor, prop: str) -> str:
    """A sentence on the movable props that weigh on this one, if there are any."""
    rig = executor.rig
    body, names = prop_body(rig, prop), rig.body_names()
    riders = []
    for contact in present_contacts(rig, executor.progress):
        upper, lower = (contact.first, contact.second) if contact.force[2] > 0 else (contact.second, contact.first)
        if lower == body and upper is not None and names[upper] in rig.props and rig.props[names[upper]].dynamic:
            riders.append(names[upper])
    return (
        f"A prop is picked only by itself, so first take off what rests on it: {join_names(riders)}. " if riders else ""
    )


def _doubts(rig: Rig, plan: PickPlan, command: Pick) -> list[str]:
    """What the verdict of a pick that has succeeded must add."""
    sentences = []
    if not plan.held_in_rehearsal:
        sentences.append("The grasp is weak: in a rehearsal, a pull of its own weight dislodged it, so it may drop.")
    if forced := [name for name in plan.closed if not rig.joint(name).allows(rig.targets[rig.index[name]])]:
        sentences.append(
            f"To press hard enough, the targets of {join_names(forced, 3)} are beyond their limits. A real gripper "
            "needs force control or a higher stiffness for that."
        )
    if plan.height < 0.9 * command.lift:
        asked = length_text(command.lift)
        sentences.append(f"An obstacle or the arm's reach kept it from going straight up the whole {asked}.")
    return sentences


def _explain_slip(rig: Rig, prop: str, support: Support) -> str:
    friction = friction_of(rig, prop)
    slipped = f"{prop} slipped out of the fingers. {_grip_text(support)}"
    if friction * support.grip >= 1.5 * support.weight:
        return f"{slipped} That is enough force, so its shape pushed it out. Turn it, or give a closing `pose`."
    advice = (
        "Raise the fingers' effort limit, or pick something lighter or rougher." if friction else "Give it friction."
    )
    return f"{slipped} With a friction of {friction:g}, that carries at most {friction * support.grip:.3g} N. {advice}"


def _grip_text(support: Support) -> str:
    return f"It weighs {support.weight:.3g} N, and the grip on it was {support.grip:.3g} N in all."
