"""Sets a held prop down: carries it, lowers it, lets go, backs away, and measures where it came to rest."""

import numpy as np

from dex_isaac_mcp.engines.base import FLOOR, Contact
from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names
from dex_isaac_mcp.models.chains import hands_of
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import apply, inverse
from dex_isaac_mcp.motion.capture import planning_scene
from dex_isaac_mcp.motion.execution import Executor
from dex_isaac_mcp.motion.fingers import centre_in_palm, open_fingers, prop_centre, prop_pose, wait_for_prop
from dex_isaac_mcp.motion.move import blind_spots, explain_touch, explain_tracking_error
from dex_isaac_mcp.motion.pick import PickMemory
from dex_isaac_mcp.motion.requests import Failure, PlacePlan, PlaceRequest, run_planner
from dex_isaac_mcp.motion.tools import Place, PlaceResult
from dex_isaac_mcp.planning.group import arm_of
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.wording import length_text
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import Scene
from dex_isaac_mcp.scene.stats import round_estimate, round_measurements
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.holding import present_contacts, support_of

_REST_SECONDS = 4.0
_LOST = 0.05  # A prop that has moved this far against the palm, in m, has been dropped.
_NOTABLE_DROP = 0.005
_NEARLY_DOWN = 0.01
_NOTABLE_YAW = 0.1
_UPRIGHT = 0.9  # The cosine of the most that a prop may lean.


def run_place(executor: Executor, scene: Scene, command: Place, memory: PickMemory, settings: Settings) -> PlaceResult:
    """Plan where and how to set the prop down, do that and report."""
    rig = executor.rig
    now = planning_scene(rig, executor.progress)
    prop = _held_prop(rig, now, command)
    palm = now.carried[prop].link
    group = arm_of(now.setup.model, now.roles, palm)
    picked = memory.by_prop.get(prop)
    picked = picked if picked and picked.palm == palm else None
    is_ball = [geom.kind for geom in rig.props[prop].link.colliders] == ["sphere"]
    request = PlaceRequest(
        now,
        group,
        prop,
        None if command.pos is None else np.array(command.pos, float),
        command.on,
        picked.rotation if picked and not is_ball else now.prop_pose(prop)[:3, :3],
        picked.opened if picked else None,
        scene.poses_of(now.setup.robot_of(palm).name),
    )
    plan = run_planner(request, settings, executor.progress)
    notes = blind_spots(now, group)
    drop = None
    failure: Failure | None
    if isinstance(plan, Failure):
        failure = Failure(plan.kind, f"{plan.reason} The robot has not moved, and still holds {prop}.")
    elif isinstance(lowered := _carry(executor, now, plan, prop), Failure):
        failure = lowered
    else:
        drop = max(float(prop_pose(rig, prop)[2, 3]) - plan.stands_at, 0.0)
        if plan.drop > _NOTABLE_DROP:
            notes.append(
                f"The hand could not go all the way down, so it let go {length_text(drop)} above {plan.support}."
            )
        failure = _let_go(executor, now, lowered, command, prop, notes)
        turn = prop_pose(rig, prop)[:3, :3] @ request.rotation.T
        if not failure and not is_ball and turn[2, 2] < _UPRIGHT:
            notes.append("It does not lie the same way up as before.")
        elif not failure and not is_ball and abs(yaw := np.arctan2(turn[1, 0], turn[0, 0])) > _NOTABLE_YAW:
            notes.append(f"It is turned by {yaw:.2g} rad about the vertical.")
    support = support_of(rig, prop, present_contacts(rig, executor.progress))
    position = prop_pose(rig, prop)[:3, 3]
    error = None if command.pos is None else float(np.linalg.norm(position[:2] - command.pos[:2]))
    if failure:
        verdict = f"The placing failed at the stage `{failure.kind}`. {failure.reason}"
    else:
        off = "" if error is None else f", {length_text(error)} from `pos` horizontally"
        supports = [command.on] if command.on else support.others
        word = "in" if any(name in rig.props and _is_inside(rig, prop, name) for name in supports) else "on"
        where = f"{word} {join_names(supports)}" if supports else "down"
        verdict = f"{prop} is {where}{off}, and free of the hand."
    return PlaceResult(
        placed=failure is None,
        verdict=" ".join([verdict, *notes]),
        stage=failure.kind if failure else None,
        **executor.report(failure),
        object=prop,
        pos=round_measurements(position.round(5)),
        pos_error=None if error is None else round_estimate(error),
        rests_on=[*support.others, *support.links],
        dropped_from=None if drop is None else round(drop, 3),
    )


def _held_prop(rig: Rig, scene: PlanningScene, command: Place) -> str:
    """Check the arguments, and give the prop that is to be set down."""
    if command.pos is None and command.on is None:
        raise BadArgumentError("no place is given", "Give `pos`, or a prop to put it `on` or in, or both.")
    for name in filter(None, (command.on, command.object)):
        rig.prop(name)
    palms = {hand.palm for hand in hands_of(rig.setup.model)}
    held = [name for name, carried in scene.carried.items() if carried.link in palms and command.object in (None, name)]
    if not held:
        raise WrongStateError(f"no hand holds {command.object or 'anything'}", "Pick a prop up first, with sim_pick.")
    if len(held) > 1:
        raise BadArgumentError(f"several props are held: {join_names(held)}", "Name the one to set down in `object`.")
    if command.on == held[0]:
        raise BadArgumentError(f"{command.on} cannot be put on itself", "Name another prop in `on`.")
    return held[0]


def _carry(executor: Executor, scene: PlanningScene, plan: PlacePlan, prop: str) -> PlacePlan | Failure:
    """Bring the prop to where it is let go. Gives the plan with a retreat that begins where the arm has stopped."""
    rig = executor.rig
    carried = scene.carriers
    gripped = centre_in_palm(rig, prop, carried[prop])
    executor.progress.expect(0, f"carrying {prop}")
    touch = executor.follow(plan.carry, carried, settle=0.5)
    if np.linalg.norm(centre_in_palm(rig, prop, carried[prop]) - gripped) > _LOST:
        advice = "Raise the fingers' stiffness and effort limit, and pick it up again."
        return Failure("carry", f"{prop} slipped out of the fingers on the way. The arm holds still. {advice}")
    if touch:
        return Failure(
            "carry", f"{explain_touch(touch, plan.carry).reason} The arm holds still, with {prop} in its hand."
        )
    if stray := explain_tracking_error(executor, plan.carry):
        return Failure("carry", f"The arm did not get there, and holds still with {prop} in its hand. {stray}")
    touch = executor.follow(plan.lower, carried, settle=0.3)
    if not touch:
        return plan
    way_back = plan.lower.until(touch.step).backwards()
    is_down = prop_pose(rig, prop)[2, 3] < plan.stands_at + plan.drop + _NEARLY_DOWN
    if touch.other != plan.support or not is_down:
        executor.follow(way_back, carried)
        return Failure(
            "lower", f"{explain_touch(touch, plan.lower).reason} The arm went back up, with {prop} in its hand."
        )
    executor.touched.remove(touch.other)  # That is what it was lowered for.
    return plan._replace(retreat=way_back) if touch.step < plan.lower.steps else plan


def _let_go(
    executor: Executor, scene: PlanningScene, plan: PlacePlan, command: Place, prop: str, notes: list[str]
) -> Failure | None:
    """Open the hand, back away, and check where the prop is. `notes` gets what the verdict must add."""
    rig = executor.rig
    executor.progress.expect(executor.progress.done, f"letting go of {prop}")
    open_fingers(executor, plan.opened)
    others = {name: link for name, link in scene.carriers.items() if name != prop}
    if touch := executor.follow(plan.retreat, others, [prop], settle=0.3):
        notes.append(f"The hand stopped on its way back, because {touch}.")
    is_at_rest = wait_for_prop(executor, prop, _REST_SECONDS)
    contacts = present_contacts(rig, executor.progress)
    support = support_of(rig, prop, contacts)
    if stuck := [link for link in support.links if link in rig.setup.model.subtree(scene.carried[prop].link)]:
        return Failure("release", f"The hand has opened, but {prop} still touches {join_names(stuck)}.")
    fixed = {name for name in support.others if name == FLOOR or not rig.props[name].dynamic}
    is_inside = command.on is not None and _is_inside(rig, prop, command.on) and fixed <= {command.on}
    if command.on and not is_inside and not _is_borne_by(rig, prop, command.on, contacts):
        now_on = f"It touches {join_names(support.others)}." if support.others else "It is still falling."
        return Failure("rest", f"{prop} did not stay on {command.on}. {now_on}")
    if command.on and not is_inside and _is_hollow(rig, command.on):
        return Failure("rest", f"{prop} lies across the top of {command.on}, and not in it. It may be too large.")
    is_in_something = any(name in rig.props and _is_inside(rig, prop, name) for name in support.others)
    if not is_in_something and (fall := plan.stands_at - prop_pose(rig, prop)[2, 3]) > _NEARLY_DOWN:
        return Failure("rest", f"{prop} was set on {plan.support}, but then fell over or off, by {length_text(fall)}.")
    if command.pos is not None:
        error = float(np.linalg.norm(prop_pose(rig, prop)[:2, 3] - command.pos[:2]))
        if error > command.tolerance:
            return Failure("rest", f"{prop} slid, rolled or fell over, and is {length_text(error)} from `pos`.")
    if is_at_rest:
        return None
    if command.pos is None and is_inside:
        notes.append("It is still rolling about in there, because nothing resists rolling in the simulator.")
        return None
    advice = "Nothing resists rolling in the simulator, so put a round prop into a bin."
    return Failure("rest", f"{prop} is still moving after {_REST_SECONDS:g} s. {advice}")


def _is_inside(rig: Rig, prop: str, container: str) -> bool:
    """Whether a prop's centre is within the outline of another prop, as it is in a bin."""
    points = collider_points(rig.props[container].link.colliders)
    centre = apply(inverse(prop_pose(rig, container)), prop_centre(rig, prop))
    return bool((points.min(axis=0) < centre).all() and (centre < points.max(axis=0)).all())


def _is_hollow(rig: Rig, prop: str) -> bool:
    """Whether a prop is open at the top as a bin is, so that no shape's bounds hold the middle of its top."""
    colliders = rig.props[prop].link.colliders
    points = apply(prop_pose(rig, prop), collider_points(colliders))
    under_the_top = np.array([*(points.min(axis=0) + points.max(axis=0))[:2] / 2, points[:, 2].max() - _NOTABLE_DROP])
    own = apply(inverse(prop_pose(rig, prop)), under_the_top)
    shapes = [geom.triangles().vertices for geom in colliders]
    return len(shapes) > 1 and not any(((each.min(axis=0) <= own) & (own <= each.max(axis=0))).all() for each in shapes)


def _is_borne_by(rig: Rig, prop: str, base: str, contacts: list[Contact]) -> bool:
    """Whether a prop lies on another, itself or through a pile of movable props, and on nothing else that is fixed."""
    if "contact_pairs" not in rig.engine.capabilities:  # All that Kit can tell is that it has not fallen off.
        return bool(prop_centre(rig, prop)[2] > prop_centre(rig, base)[2])
    pile, unvisited = {prop}, [prop]
    while unvisited:
        others = set(support_of(rig, unvisited.pop(), contacts).others) - pile
        pile |= others
        unvisited += [name for name in others - {base} if name in rig.props and rig.props[name].dynamic]
    return base in pile and all(name in rig.props and rig.props[name].dynamic for name in pile - {base})
