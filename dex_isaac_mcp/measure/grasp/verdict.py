"""The grasp test from end to end."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.config.poses import find_pose
from dex_isaac_mcp.engines.base import GRAVITY, Prop
from dex_isaac_mcp.errors import BadArgumentError, WrongStateError, join_names
from dex_isaac_mcp.measure.grasp.grip import SHAKE_HERTZ, Grip, weightless
from dex_isaac_mcp.measure.grasp.hand import Hand, Poses
from dex_isaac_mcp.measure.tools.grasp import Grasp, GraspTest
from dex_isaac_mcp.models.model import cube
from dex_isaac_mcp.models.transforms import Array, transform
from dex_isaac_mcp.scene.moves import with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_estimate, round_measurements
from dex_isaac_mcp.sim.contacts import described, pressing

_MASS, _FRICTION = 0.1, 0.8
_EDGE = 0.4  # Of the length of a finger.
_CAVEATS = {
    "physx": ["PhysX averages the prop's friction with the fingers', so a slippery prop is held too well."],
    "isaac": ["Newton's friction creeps, so slip reads high, and pull can be half the truth. Check on mujoco."],
}
_CUBE = "cube"
_DEEP = 0.1  # Of the prop's size.


def grasp_test(
    loaded: Rig, command: GraspTest, poses: Poses, look: Callable[[Rig, Array], None], progress: Progress
) -> Grasp:
    """`look` is called once the fingers have closed, with points that span the hand and the prop."""
    _check(loaded, command, poses)
    rig = loaded if command.prop else with_fixed_base(loaded)
    progress.expect(4, "grasp test")
    aside = progress.aside()
    with rig.trial(), weightless(rig):
        # A push acts on every moving prop, and the one under test comes last.
        rig.set_props({name: prop for name, prop in rig.props.items() if not prop.dynamic} | _named(rig, command))
        hand = Hand(rig, poses, command.pose, aside)
        size = _size_of(rig.props[command.prop]) if command.prop else _place_cube(rig, hand, command, aside)
        name, place = rig.body_names()[-2], rig.engine.body_poses()[-1][:3, 3]
        grip, weight = Grip(rig, hand, size, aside), GRAVITY * rig.props[name].link.inertial.mass
        progress.add()
        at = rig.engine.body_poses()[-1][:3, 3] if grip.contacts else place  # One that has slid out may be far away.
        look(rig, np.vstack([hand.points(), at + size * np.eye(3), at - size * np.eye(3)]))
        depths = [depth for pair, depth in rig.engine.overlaps().items() if grip.body in pair]
        contacts = [described(rig, contact) for contact in grip.contacts]
        slips = [grip.slip(direction) for direction in grip.directions]
        progress.add()
        pull = grip.least_pull() if grip.contacts else (0.0, None)
        progress.add()
        shake = grip.least_shake() if slips[0] is not None else 0.0
    held = None not in slips
    figures = Grasp(
        held,
        "",
        name,
        round_measurements(place.round(4)),
        round_estimate(size),
        round_estimate(weight),
        contacts,
        round_estimate(sum(float(np.linalg.norm(contact.force)) for contact in grip.contacts)),
        None if rig.engine.name == "isaac" else round(max([0.0, *depths]), 5),
        round(max(slip or 0.0 for slip in slips), 5) if held else None,
        pull and round_estimate(pull[0] * weight),
        round_measurements(pull[1].round(2)) if pull and pull[1] is not None else None,
        shake and round_estimate(shake, 2),
    )
    guessed = " How the hand closes was guessed: a `pose` of your own may do better." * (hand.is_guessed and not held)
    return replace(figures, verdict=_verdict(figures, slips) + guessed, warnings=_CAVEATS.get(rig.engine.name))


def _check(rig: Rig, command: GraspTest, poses: Poses) -> None:
    if command.pose:
        find_pose(poses, command.pose)
    if not command.prop:
        return
    if given := [name for name in ("size", "mass", "friction", "pos") if getattr(command, name) is not None]:
        raise BadArgumentError(f"{join_names(given)} is for the cube that the test makes", "Leave out `prop`, or that.")
    if not rig.prop(command.prop).dynamic:
        raise BadArgumentError(f"the prop {command.prop!r} cannot move", "Spawn it without static or kinematic.")


def _named(rig: Rig, command: GraspTest) -> dict[str, Prop]:
    return {command.prop: rig.props[command.prop]} if command.prop else {}


def _size_of(prop: Prop) -> float:
    return float(np.ptp(np.concatenate([geom.triangles().vertices for geom in prop.link.colliders]), axis=0).min())


def _place_cube(rig: Rig, hand: Hand, command: GraspTest, progress: Progress) -> float:
    """At the first place where a cube of ordinary friction is held, or else where it is held best. Gives its edge."""
    edge, fixed = command.size or round_estimate(_EDGE * hand.length, 2), rig.props
    name = next(name for name in (_CUBE + "_" * count for count in range(len(fixed) + 1)) if name not in fixed)
    hand.open()
    turned = rig.engine.body_poses()[hand.palm][:3, :3]

    def put(place: Array, friction: float) -> None:
        link = cube(name, edge, command.mass or _MASS, friction)
        rig.set_props({**fixed, name: Prop(link, transform(place, turned), dynamic=True)})

    best, most = None, -math.inf
    for place in [np.array(command.pos)] if command.pos else hand.places(edge):
        with rig.trial():
            put(place, _FRICTION)
            rig.run(1, progress)
            if pressing(rig, {len(rig.body_names()) - 2}):
                continue
            grip = Grip(rig, hand, edge, progress)
            losses = sum(grip.slip(direction) is None for direction in grip.directions)
        if (score := min(len(grip.contacts), 9) / 10 - losses) > most:
            best, most = place, score
        if not losses:
            break
    if best is None:
        where = "at `pos`" if command.pos else "wherever it was tried"
        raise WrongStateError(
            f"a cube of {edge:g} m overlaps something {where}", "Give a smaller size, or another pos."
        )
    put(best, _FRICTION if command.friction is None else command.friction)
    return edge


def _verdict(grasp: Grasp, slips: list[float | None]) -> str:
    if not grasp.contacts:
        return "Not held: once the fingers have closed, none touches it. It slid out, or they missed: see the picture."
    told = f"{len(grasp.contacts)} links press with {grasp.grip_force:g} N in all"
    if not grasp.held:
        how = (
            "it falls"
            if slips[0] is None
            else f"it falls out in {slips.count(None)} of {len(slips)} ways of turning the hand"
        )
        told = f"Not held: {how}. {told}; a pull of {grasp.pull:g} N loses it, and it weighs {grasp.weight:g} N."
        return f"{told} Raise the friction, or the fingers' effort and stiffness."
    told = f"Held, whichever way the hand is turned. {told}."
    if grasp.pull:
        told += f" A pull of {grasp.pull:g} N loses it, which is {grasp.pull / grasp.weight:.2g} times its weight."
    if grasp.shake:
        told += f" So does a shake of {grasp.shake:g} g at {SHAKE_HERTZ:g} Hz."
    told += " These figures follow from the fingers' effort limits and stiffness, so give the real hand's."
    if (grasp.penetration or 0) > _DEEP * grasp.size:
        told += " The fingers sink deep into it, so do not trust this: lower their effort."
    return told
