"""Makes each named frame a link with a mass, so that it can be a rigid body in USD.

Isaac Lab finds only rigid bodies by name, and PhysX gives a body with no mass one of 1 kg. So a frame borrows a little
from the heaviest link that it is welded to. The mass, centre of mass and inertia of their rigid group stay the same.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.model import Link, RobotModel
from dex_isaac_mcp.models.shapes import Inertial
from dex_isaac_mcp.models.transforms import Array, apply, inverse

_SHARE = 1e-4  # Of the lender's mass, and of its smallest moment of inertia.
_MIN_MOMENT = 2e-10  # kg·m². Newton adds 1e-6 to the moments of a body that has one below 1e-10.
_MIN_MOMENT_RATIO = 2e-6  # It does the same if the smallest moment is below 1e-6 of the largest.
_MAX_LENT_MOMENT = 0.25  # The share of its smallest moment that a link lends at most.
# For a fixed base with no mass at all, which has no lender and never moves.
_TOKEN_INERTIAL = Inertial(1e-6, inertia=1e-9 * np.eye(3))


def frame_poses(model: RobotModel) -> dict[str, Array]:
    """Return the pose in the world of each link and each other frame, with all joints at 0."""
    poses = link_poses(model, {})
    return poses | {name: poses[frame.link] @ frame.pose for name, frame in model.frames.items()}


def links_for_frames(model: RobotModel) -> dict[str, Link]:
    """Return a link with a mass for each link of the model, and for each other frame, by name."""
    links = {link.name: link for link in model.links} | {name: Link(name) for name in model.frames}
    poses = frame_poses(model)
    groups = defaultdict(list)
    for name, link in links.items():
        groups[model.welded_to[model.frames[name].link if name in model.frames else name]].append(link)
    for group in groups.values():
        links |= {link.name: link for link in _share_mass(group, poses)}
    return links


def _share_mass(group: list[Link], poses: Mapping[str, Array]) -> list[Link]:
    """Return those links of a rigid group that change, when its heaviest lends to all that have too little."""
    lender = max(group, key=lambda link: link.inertial.mass)
    if not lender.inertial.mass:
        return [replace(link, inertial=_TOKEN_INERTIAL) for link in group]
    borrowers = [link for link in group if link is not lender and _needed_moment(link.inertial) > 0]
    smallest = float(np.linalg.eigvalsh(lender.inertial.inertia)[0])
    share = _SHARE / max(len(borrowers), 1)
    kept = lender.inertial
    changed = []
    for link in borrowers:
        in_lender = inverse(poses[lender.name]) @ poses[link.name]
        moment = max(_needed_moment(link.inertial), share * smallest)
        inertia = min(moment, _MAX_LENT_MOMENT * smallest / len(borrowers)) * np.eye(3)
        if link.inertial.mass:
            loan = Inertial(0.0, link.inertial.centre, inertia)
            changed.append(replace(link, inertial=link.inertial.joined(loan)))
        else:
            # The mass is at the frame's origin, because Isaac Lab gives a body's velocity at its centre of mass.
            arm = apply(in_lender, np.zeros(3)) - lender.inertial.centre
            loan = Inertial(share / max(1 / lender.inertial.mass, float(arm @ arm) / smallest), inertia=inertia)
            changed.append(replace(link, inertial=loan, gravity_compensation=lender.gravity_compensation))
        kept = kept.joined(Inertial(-loan.mass, loan.centre, -loan.inertia).moved(in_lender))
    return [*changed, replace(lender, inertial=kept)]


def _needed_moment(inertial: Inertial) -> float:
    """Return what must be added to each principal moment so that no engine corrects it, or 0."""
    if not inertial.mass:
        return _MIN_MOMENT
    smallest, _, largest = np.linalg.eigvalsh(inertial.inertia)
    return float(max(max(_MIN_MOMENT, _MIN_MOMENT_RATIO * largest) - smallest, 0.0))
