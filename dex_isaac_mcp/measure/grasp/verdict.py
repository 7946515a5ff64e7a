"""The grasp test from end to end: it places the object, closes the hand, tries the loads and gives the verdict."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.poses import find_pose
from dex_isaac_mcp.engines.base import GRAVITY, Prop
from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names
from dex_isaac_mcp.measure.grasp.grip import SHAKE_HERTZ, Grip, last_prop_body, weightless
from dex_isaac_mcp.measure.tools.grasp import GraspResult, GraspTest
from dex_isaac_mcp.measure.wording import count_of
from dex_isaac_mcp.models.model import cube
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import Array, transform
from dex_isaac_mcp.scene.hand import Hand, NamedPoses
from dex_isaac_mcp.scene.moves import with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurements
from dex_isaac_mcp.sim.contacts import contact_totals, describe_contact

_DEFAULT_MASS = 0.1
_DEFAULT_FRICTION = 0.8
_DEFAULT_EDGE = 0.4  # As a fraction of a finger's length.
_DEEP_PENETRATION = 0.1  # As a fraction of the prop's size.
_ENGINE_WARNINGS = {
    "physx": ["PhysX averages the object's friction with the fingers', so it holds a slippery object too well."],
    "isaac": [
        "On Newton, friction creeps, so `slip` reads too high and `pull` can be half its true value. "
        "Check the result on the mujoco engine."
    ],
}


def grasp_test(
    loaded: Rig, command: GraspTest, poses: NamedPoses, on_closed: Callable[[Rig, Array], None], progress: Progress
) -> GraspResult:
    """Run the grasp test as a trial.

    Args:
        on_closed: Called once the fingers have closed, with the rig and with points that span the hand and the prop.
    """
    _check_arguments(loaded, command, poses)
    rig = loaded if command.prop else with_fixed_base(loaded)
    progress.expect(4, "grasp test")
    aside = progress.uncounted()
    # The loads act on every movable prop, so the others are removed. The prop under test comes last.
    props = {name: prop for name, prop in rig.props.items() if not prop.dynamic}
    if command.prop:
        props[command.prop] = rig.props[command.prop]
    with rig.trial(), weightless(rig):
        rig.set_props(props)
        hand = Hand(rig, poses, command.pose, aside)
        size = _shortest_side(props[command.prop]) if command.prop else _place_cube(rig, hand, command, aside)
        name = rig.body_names()[last_prop_body(rig)]
        weight = GRAVITY * rig.props[name].link.inertial.mass
        start_position = _prop_position(rig)
        grip = Grip(rig, hand, size, aside)
        progress.add()
        centre = _prop_position(rig) if grip.contacts else start_position  # A prop that slid out may be far away.
        on_closed(rig, np.vstack([hand.points(), centre + size * np.eye(3), centre - size * np.eye(3)]))
        depths = list(rig.engine.overlaps(grip.body).values())
        contacts = [describe_contact(rig, contact) for contact in grip.contacts]
        slips = [grip.slip(direction) for direction in grip.directions]
        progress.add()
        pull = grip.smallest_pull()
        progress.add()
        falls_straight_down = slips[0] is None
        shake = 0.0 if falls_straight_down else grip.smallest_shake()
    held = None not in slips
    result = GraspResult(
        held=held,
        verdict="",
        prop=name,
        pos=round_measurements(start_position.round(4)),
        size=round_estimate(size),
        weight=round_estimate(weight),
        contacts=contacts,
        grip_force=round_estimate(sum(float(np.linalg.norm(contact.force)) for contact in grip.contacts)),
        penetration=round(max([0.0, *depths]), 5) if "overlaps" in rig.engine.capabilities else None,
        slip=round(max(slip or 0.0 for slip in slips), 5) if held else None,
        pull=round_estimate(pull.size * weight) if pull else None,
        pull_direction=round_measurements(pull.direction.round(2)) if pull and pull.direction is not None else None,
        closing_pose=hand.closed_pose,
        shake=round_estimate(shake, 2) if shake else shake,
        warnings=_ENGINE_WARNINGS.get(rig.engine.name),
    )
    return replace(result, verdict=_held_verdict(result) if held else _dropped_verdict(result, slips, hand))


def _check_arguments(rig: Rig, command: GraspTest, poses: NamedPoses) -> None:
    if command.pose:
        find_pose(poses, command.pose)
    if not command.prop:
        return
    cube_arguments = [name for name in ("size", "mass", "friction", "pos") if getattr(command, name) is not None]
    if cube_arguments:
        message = (
            f"`prop` cannot be combined with arguments for the cube that the test makes: {join_names(cube_arguments)}"
        )
        raise BadArgumentError(
            message, "Leave out those arguments to test your prop, or leave out `prop` to test a cube."
        )
    if not rig.prop(command.prop).dynamic:
        raise BadArgumentError(
            f"the prop {command.prop!r} cannot move, so it cannot be dropped",
            "Spawn it again without `static` or `kinematic`.",
        )


def _prop_position(rig: Rig) -> Array:
    return np.asarray(rig.engine.body_poses()[-1][:3, 3])


def _shortest_side(prop: Prop) -> float:
    return float(np.ptp(collider_points(prop.link.colliders), axis=0).min())


def _place_cube(rig: Rig, hand: Hand, command: GraspTest, progress: Progress) -> float:
    """Open the hand, add a cube between the fingers, and return the cube's edge.

    It goes to the first position where a cube of the default friction is held, or else to where it is held best.
    """
    edge = command.size or round_estimate(_DEFAULT_EDGE * hand.finger_length, 2)
    fixed_props = rig.props
    name = "cube"
    while name in fixed_props:
        name += "_"
    hand.open()
    palm_rotation = rig.engine.body_poses()[hand.palm][:3, :3]

    def put_cube(position: Array, friction: float) -> None:
        link = cube(name, edge, command.mass or _DEFAULT_MASS, friction)
        rig.set_props({**fixed_props, name: Prop(link, transform(position, palm_rotation), dynamic=True)})

    best_position, best_score = None, -math.inf
    positions = [np.array(command.pos)] if command.pos else hand.cube_positions(edge)
    for position in positions:
        with rig.trial():
            put_cube(position, _DEFAULT_FRICTION)
            rig.run(1, progress)
            if contact_totals(rig, {last_prop_body(rig)}):
                continue
            grip = Grip(rig, hand, edge, progress)
            drops = sum(grip.slip(direction) is None for direction in grip.directions)
        score = min(len(grip.contacts), 9) / 10 - drops  # The fewest drops win, and then the most contacts.
        if score > best_score:
            best_position, best_score = position, score
        if not drops:
            break
    if best_position is None:
        where = "at the given `pos`" if command.pos else "in every position that was tried"
        raise WrongStateError(
            f"a cube of {edge:g} m overlaps the open hand or another body {where}",
            "Give a smaller `size`, or another `pos`.",
        )
    put_cube(best_position, _DEFAULT_FRICTION if command.friction is None else command.friction)
    return edge


def _describe_contacts(grasp: GraspResult) -> str:
    return f"It is gripped by {count_of(len(grasp.contacts), 'link')}, with a total force of {grasp.grip_force:g} N."


def _held_verdict(grasp: GraspResult) -> str:
    sentences = ["The object is held in every orientation of the hand that was tested.", _describe_contacts(grasp)]
    if grasp.pull:
        sentences.append(
            f"A pull of {grasp.pull:g} N, or {grasp.pull / grasp.weight:.2g} times its weight, dislodges it."
        )
    if grasp.shake:
        sentences.append(f"A shake of {grasp.shake:g} g at {SHAKE_HERTZ:g} Hz dislodges it.")
    sentences.append("These figures hold for a real hand only if the fingers' effort limits and stiffness match it.")
    if (grasp.penetration or 0) > _DEEP_PENETRATION * grasp.size:
        sentences.append(
            "The fingers sink deep into the object, so do not trust this result. Lower their effort limits."
        )
    return " ".join(sentences)


def _dropped_verdict(grasp: GraspResult, slips: list[float | None], hand: Hand) -> str:
    if not grasp.contacts:
        sentences = [
            "The object is not held: no finger touches it once the hand has closed.",
            "Either it slid out or the fingers missed it. The picture shows which.",
        ]
    else:
        if slips[0] is None:
            how = "it falls out under its own weight"
        else:
            how = f"it falls out in {slips.count(None)} of the {len(slips)} orientations of the hand that were tested"
        sentences = [
            f"The object is not held: {how}.",
            _describe_contacts(grasp),
            f"It weighs {grasp.weight:g} N, and a pull of {grasp.pull:g} N dislodges it.",
            "Raise the friction, or the fingers' effort limits and stiffness.",
        ]
    if hand.closing_is_guessed:
        sentences.append("The test had to guess how the hand closes, so a `pose` of your own may do better.")
    return " ".join(sentences)
