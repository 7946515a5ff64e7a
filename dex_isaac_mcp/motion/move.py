"""Runs a planned move, measures where it ended, and says why if that is not the goal."""

from collections.abc import Iterable, Iterator

import numpy as np

from dex_isaac_mcp.engines.base import gain_arrays
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.transforms import Array, inverse, rotation_vector
from dex_isaac_mcp.motion.execution import Executor, Touch
from dex_isaac_mcp.motion.goals import MoveGoal
from dex_isaac_mcp.motion.requests import Failure
from dex_isaac_mcp.motion.tools import MoveResult, MoveTo
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.trajectory import Trajectory
from dex_isaac_mcp.planning.wording import length_text
from dex_isaac_mcp.scene.linkage import downstream_bodies
from dex_isaac_mcp.scene.moves import USUAL_STEP
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurement
from dex_isaac_mcp.sim.holding import held_props, present_contacts

_SETTLE_SECONDS = 2.0
_SATURATED = 0.98  # As a fraction of the effort limit.
_LEAST_SWING = 0.01  # A joint that moves less than this part of its usual step in half a second only creeps.
_MOST_TRACKING_ERROR = 0.5  # As a part of the usual step.
_BASE_SHIFT = 0.02
_NOTABLE_SLIP, _NOTABLE_TURN = 0.005, 0.2  # m and rad
_NEGLIGIBLE_ERROR = 1e-5


def run_move(
    executor: Executor, scene: PlanningScene, move: MoveGoal, plan: Trajectory | Failure, command: MoveTo
) -> MoveResult:
    """Run a plan, if there is one, and report."""
    rig, group = executor.rig, move.group
    touch, joint_errors = None, None
    if isinstance(plan, Trajectory):
        let_go = rig.props.keys() - {prop.link.name for prop in scene.props}
        touch = executor.follow(plan, scene.carriers, let_go, settle=_SETTLE_SECONDS)
        joint_errors = _joint_errors(plan, rig.positions())
    pos_error, rot_error = move.pose.errors_at(rig.engine.body_poses()[rig.setup.model.link_index[move.pose.link]])
    miss = length_text(pos_error) + (f" and {round(rot_error, 5):.2g} rad" if move.pose.is_oriented else "")
    robot = rig.setup.robot_of(move.pose.link)
    holding = [name for name, link in held_props(rig, executor.progress).items() if rig.setup.robot_of(link) is robot]
    carried = [name for name, link in scene.carriers.items() if rig.setup.robot_of(link) is robot]
    lost = [name for name in carried if name not in holding]
    failure, notes = None, []
    if isinstance(plan, Failure):
        failure = Failure(plan.kind, f"{plan.reason} The robot has not moved.")
    else:
        excess = _worst_excess(executor, move, plan, command)
        if touch and touch.moving in lost:
            failure = Failure("dropped", f"The move stopped, because {touch.moving} fell out of the hand.")
        elif touch and (touch.step < plan.steps or excess > 1):
            cause, why = explain_touch(touch, plan, command.path)
            failure = Failure(cause, f"{why} {move.frame} is {miss} from the goal.")
        elif excess > 1:
            cause, why = _explain_miss(executor, scene, move, plan, excess)
            failure = Failure(cause, f"{move.frame} ended {miss} from the goal. {why}")
        elif touch:
            notes.append(f"At the goal, {touch.moving} touches {touch.other}.")
        if not failure and not executor.has_settled:
            notes.append("It still moves a little, within the tolerance.")
        duration = plan.steps * rig.setup.dt
        if command.seconds and duration > 1.02 * command.seconds + rig.setup.dt:
            notes.append(f"The joints' limits allow no less than {duration:.2f} s for this move.")
    notes += _shifts_in_the_hand(scene, PlanningScene.of(rig), [name for name in carried if name in holding])
    if lost:
        notes.append(f"The robot no longer holds {join_names(lost)}. Grip harder, or move more slowly with `seconds`.")
    success = f"{move.frame} arrived, {miss} from the goal" + ("." if touch else ", and touched nothing on the way.")
    return MoveResult(
        arrived=failure is None,
        verdict=" ".join([failure.reason if failure else success, *notes, *blind_spots(scene, group)]),
        cause=failure.kind if failure else None,
        **executor.report(failure),
        link=move.frame,
        pos_error=round_estimate(pos_error),
        rot_error=round_estimate(rot_error) if move.pose.is_oriented else None,
        joint_error=None if joint_errors is None else round_estimate(float(np.abs(joint_errors).max())),
        positions={name: round_measurement(rig.positions()[rig.index[name]]) for name in group.names},
        holding=holding,
    )


def _joint_errors(trajectory: Trajectory, positions: Array) -> Array:
    """How far the group's joints are from the end of a trajectory, at these positions by joint."""
    group = trajectory.group
    return np.asarray(trajectory.configurations[-1] - positions[group.indices[: len(group.names)]])


def _worst_excess(executor: Executor, move: MoveGoal, plan: Trajectory, command: MoveTo) -> float:
    """The error in multiples of the tolerance. For an arm that still moves, it is the worst of the last second."""
    rig = executor.rig
    now = PlanningScene.of(rig)
    excesses = []
    for positions in [now.positions, *([] if executor.has_settled else executor.recent_positions(1.0)[::3])]:
        pos_error, rot_error = move.pose.errors_at(now.at(positions).link_pose(move.pose.link))
        excesses += [pos_error / command.tolerance, rot_error / command.rot_tolerance]
        if move.configuration is not None:
            excesses += list(np.abs(_joint_errors(plan, positions)) / _joint_tolerances(rig, move.group, command))
    return float(max(excesses))


def explain_tracking_error(executor: Executor, trajectory: Trajectory) -> str:
    """Say why the arm is too far from the end of a trajectory to aim its hand, or give "" if it is not."""
    rig = executor.rig
    scales = [_MOST_TRACKING_ERROR * USUAL_STEP[rig.joint(name).unit] for name in trajectory.group.names]
    excess = float(np.abs(_joint_errors(trajectory, rig.positions()) / scales).max())
    return _blame_gains(executor, trajectory, excess) if excess > 1 else ""


def explain_touch(touch: Touch, trajectory: Trajectory, path: str = "plan") -> Failure:
    """Say what a move ran into, and why it did."""
    stopped = (
        f"The move stopped after {min(touch.step / max(trajectory.steps, 1), 1):.0%} of its time, because {touch}."
    )
    if touch.base_shift > _BASE_SHIFT:
        return Failure("base_moved", f"{stopped} The robot's free base had moved or tipped, which no plan allows for.")
    if touch.overloaded:
        advice = "Raise that limit with sim_set_params, or lighten the load."
        return Failure(
            "gains", f"{stopped} The gains are the cause: {touch.overloaded} was at its effort limit. {advice}"
        )
    if path != "plan":
        return Failure("contact", f"{stopped} Only path=plan avoids obstacles.")
    return Failure(
        "contact",
        f"{stopped} The planned path was free, so either something has moved since, or the gains let the arm stray "
        "from it. sim_autotune with a small max_error finds stiffer gains.",
    )


def _shifts_in_the_hand(scene: PlanningScene, now: PlanningScene, props: Iterable[str]) -> Iterator[str]:
    """A sentence for each of these props that has slid or turned against the link that carries it."""
    for prop in props:
        link, before = scene.carried[prop]
        change = inverse(before) @ now.carrying(prop, link).carried[prop].pose
        slid, turned = np.linalg.norm(change[:3, 3]), np.linalg.norm(rotation_vector(change))
        if slid > _NOTABLE_SLIP or turned > _NOTABLE_TURN:
            yield f"{prop} has shifted in the fingers, by {length_text(float(slid))} and {turned:.2g} rad."


def blind_spots(scene: PlanningScene, group: JointGroup) -> list[str]:
    """Sentences on the collisions that could be neither avoided nor noticed."""
    model = scene.setup.model
    joints = [joint for joint in model.movable if joint.name in group.moved]
    robot = scene.setup.robot_of(joints[0].child)
    sentences = []
    if not robot.self_collisions:
        sentences.append("Self-collisions are off, so the robot was not kept from passing through itself.")
    moving = model.subtree(joints[0].child)
    if robot.self_collisions and (pairs := [pair for pair in model.overlapping if moving.intersection(pair)]):
        listed = join_names((" and ".join(pair) for pair in pairs), 3)
        sentences.append(f"Links that overlapped when they were loaded were not kept apart: {listed}.")
    bare = {model.welded_to[link.name] for link in model.links if link.visuals}
    bare -= {model.welded_to[link.name] for link in model.links if link.colliders}
    if not any(model.links[index].colliders for index in robot.links):
        sentences.append("The robot has no colliders, so it was not kept from hitting anything.")
    elif unseen := [joint.child for joint in joints if joint.child in bare]:
        sentences.append(f"These links have no colliders, and were not checked: {join_names(unseen, 4)}.")
    return sentences


def _joint_tolerances(rig: Rig, group: JointGroup, command: MoveTo) -> Array:
    """A sliding joint may be off by a tenth as many metres as a turning one is in radians."""
    return np.array(
        [command.rot_tolerance * USUAL_STEP[rig.joint(name).unit] / USUAL_STEP["rad"] for name in group.names]
    )


def _explain_miss(executor: Executor, scene: PlanningScene, move: MoveGoal, plan: Trajectory, excess: float) -> Failure:
    """Say why a move that ran to its end is not at its goal. `excess` is its error, in multiples of the tolerance."""
    rig, group = executor.rig, move.group
    link = move.pose.link
    base_shift = np.abs(PlanningScene.of(rig).base_motion(link) - scene.base_motion(link)).max()
    on_the_old_base = move.pose.errors_at(scene.at(rig.positions()).link_pose(link))[0]
    measured = move.pose.errors_at(rig.engine.body_poses()[rig.setup.model.link_index[link]])[0]
    if base_shift > _NEGLIGIBLE_ERROR and on_the_old_base < measured / 2:
        return Failure("base_moved", "The robot's free base has moved since the plan. Call sim_move_to again.")
    moving, names = downstream_bodies(rig, set(group.moved)), rig.body_names()
    for contact in present_contacts(rig, executor.progress):
        inside, outside = contact.first in moving, contact.second in moving
        if contact.second is not None and inside != outside and names[contact.second] not in scene.carried:
            pair = f"{names[contact.first]} and {names[contact.second]}"
            return Failure("contact", f"{pair} press on each other.")
    return Failure("gains", _blame_gains(executor, plan, excess))


def _blame_gains(executor: Executor, trajectory: Trajectory, excess: float) -> str:
    """Say which drive leaves the group short of its targets, and what to change."""
    rig, group = executor.rig, trajectory.group
    errors = _joint_errors(trajectory, rig.positions())
    indices = group.indices[: len(group.names)]
    stiffness = gain_arrays(rig.gains)[0][indices]
    effort_limit = [rig.gains.holding_limit(name) for name in group.names]
    scales = np.array([USUAL_STEP[rig.joint(name).unit] for name in group.names])
    swings = np.ptp(executor.recent_positions(0.5), axis=0)[indices] / scales
    worst = int(np.argmax(np.abs(errors) / scales))
    joint = rig.joint(group.names[worst])
    short = f"{joint.name} is {abs(errors[worst]):.2g} {joint.unit} from its goal"
    if stiffness[worst] * abs(errors[worst]) >= _SATURATED * effort_limit[worst]:
        return (
            f"The gains are the cause: {short}, with its drive at the effort limit of {effort_limit[worst]:g} "
            f"{joint.effort_unit}. Raise that limit with sim_set_params, or lighten the load."
        )
    if not executor.has_settled and swings.max() > _LEAST_SWING:
        return (
            f"The gains are the cause: {group.names[int(swings.argmax())]} has not come to rest, and {short}. "
            "sim_autotune finds a stiffness and a damping that settle."
        )
    if abs(errors[worst]) <= rig.gains.play(joint.name):
        return f"The motor is the cause: {short}, which is within its backlash and its encoder's step."
    unit = f"{joint.effort_unit}/{joint.unit}"
    return (
        f"The gains are the cause: the arm sags under its load, and {short}, with a stiffness of "
        f"{stiffness[worst]:.4g} {unit}. The joints need about {1.2 * excess:.2g} times their stiffness. Set that with "
        "sim_set_params, or call sim_autotune with a smaller max_error."
    )
