"""Works out how a hand of many joints pinches an object of some width between its thumb and one or two fingers."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from dex_isaac_mcp.models.chains import chain_to
from dex_isaac_mcp.models.transforms import Array, apply, normalized, transform
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import joint_group
from dex_isaac_mcp.planning.kinematics import Kinematics
from dex_isaac_mcp.scene.hand import Hand, Targets, thumb_first
from dex_isaac_mcp.scene.rig import Rig

# These are in finger lengths.
_TIP_RADIUS = 0.08
_ROOM = 0.12  # How far each fingertip opens beyond the object.
_SQUEEZE = 0.25  # How far the thumb's target is beyond its touch. Fingers that press side by side share that.
_SPACING = 0.1  # Half the distance between two such fingers.

_PLACE_WEIGHT = 12.0
_POSTURE_WEIGHT = 0.4


class PinchStyle(NamedTuple):
    """One kind of pinch.

    Attributes:
        partners: The number of fingers that press against the thumb.
        pointing: The least cosine between a finger's last link and the direction in which the hand approaches.
    """

    partners: int
    pointing: float


STYLES = (PinchStyle(2, 0.8), PinchStyle(1, 0.8), PinchStyle(2, 0.5), PinchStyle(1, 0.5))


class Pinch(NamedTuple):
    """A pinch's targets, its fingers by their place in the hand's tips, thumb first, and a point that is behind it."""

    opened: Targets
    closed: Targets
    fingers: list[int]
    behind: Array


def find_pinch(rig: Rig, hand: Hand, to_palm: Array, style: PinchStyle, width: float) -> Pinch:
    """Fit the fingers and the object's place together, so that the tips face each other and stick out furthest.

    Args:
        to_palm: The transform from the world to the palm's frame, which is that of the result.
    """
    model, length = rig.setup.model, hand.finger_length
    group = joint_group(rig.roles, hand.open_targets)
    base = np.array([hand.open_targets[name] for name in group.names]).clip(group.lower, group.upper)
    middle = (group.lower + group.upper) / 2
    links = [tip.link for tip in hand.tips]
    everyone = Kinematics(model, group, links, rig.positions(), to_palm)
    offsets = np.array([[*tip.offset, 1] for tip in hand.tips])
    pivots = np.array([model.carrier[link].in_child[:, 3] for link in links])

    def pads_and_directions(configuration: Array) -> tuple[Array, Array]:
        poses = np.array(everyone.poses(configuration))
        pads, joints = (np.einsum("fij,fj->fi", poses, points)[:, :3] for points in (offsets, pivots))
        return pads, (pads - joints) / np.linalg.norm(pads - joints, axis=1, keepdims=True)

    thumb, *others = thumb_first(pads_and_directions(base)[0])
    pads = pads_and_directions(middle)[0]
    others.sort(key=lambda finger: float(np.linalg.norm(pads[finger] - pads[thumb])))
    fingers = [thumb, *others[: style.partners]]
    in_fingers = {joint.name for finger in fingers for joint in chain_to(model, links[finger])}
    is_used = group.matrix[[name in in_fingers for name in group.moved]].any(axis=0) & (group.upper > group.lower)
    lower, upper, count = group.lower[is_used], group.upper[is_used], int(is_used.sum())

    knuckles = apply(to_palm, hand.tip_knuckles())[fingers]
    centre = (pads[thumb] + pads[fingers[1:]].mean(axis=0)) / 2
    across = normalized(pads[thumb] - centre)
    sideways = normalized(np.cross(centre - knuckles.mean(axis=0), across))
    first_guess = np.column_stack([across, sideways, np.cross(across, sideways)])
    sides = np.array([1, *[-1] * (len(fingers) - 1)])
    besides = np.array([0, *np.sign((knuckles[1:] - knuckles[1:].mean(axis=0)) @ sideways)]) * _SPACING * length

    def places(values: Array, beyond: Array | float) -> tuple[Array, Array]:
        """Where the pads are to be when they are this many finger lengths off the object, and the approach."""
        rotation = Rotation.from_rotvec(values[3:6]).as_matrix() @ first_guess
        across_object = sides * (width / 2 + (_TIP_RADIUS + beyond) * length)
        return values[:3] * length + np.column_stack([across_object, besides]) @ rotation[:, :2].T, rotation[:, 2]

    def configuration_of(used: Array) -> Array:
        configuration = base.copy()
        configuration[is_used] = used
        return np.asarray(configuration)

    def misfits(values: Array) -> Array:
        parts = []
        for used, beyond in zip(values[6:].reshape(2, count), (0.0, _ROOM), strict=True):
            found, directions = pads_and_directions(configuration_of(used))
            wanted, approach = places(values, beyond)
            parts.append(_PLACE_WEIGHT * (found[fingers] - wanted).ravel() / length)
            parts.append(3 * (style.pointing - directions[fingers] @ approach).clip(0))
            parts.append(_POSTURE_WEIGHT * (used - middle[is_used]) / (upper - lower))
        return np.concatenate(
            [*parts, _POSTURE_WEIGHT * np.diff(values[6:].reshape(2, count), axis=0)[0] / (upper - lower)]
        )

    start = np.concatenate([centre / length, np.zeros(3), middle[is_used], middle[is_used]])
    bounds = np.r_[[-np.inf] * 6, lower, lower], np.r_[[np.inf] * 6, upper, upper]
    fit = least_squares(misfits, start, bounds=bounds, ftol=1e-3, max_nfev=40).x
    closed, opened = map(configuration_of, fit[6:].reshape(2, count))
    squeezes = np.array([_SQUEEZE, *[_SQUEEZE / (len(fingers) - 1)] * (len(fingers) - 1)])
    squeezed, approach = places(fit, -squeezes)
    for finger, point in zip(fingers, squeezed, strict=True):
        goal = Goal(links[finger], transform(hand.tips[finger].offset), point)
        closed = Kinematics(model, group, [goal.link], rig.positions(), to_palm).descend([goal], closed).configuration
    open_targets, closed_targets = (dict(zip(group.names, each.tolist(), strict=True)) for each in (opened, closed))
    return Pinch(open_targets, closed_targets, fingers, (fit[:3] - approach) * length)
