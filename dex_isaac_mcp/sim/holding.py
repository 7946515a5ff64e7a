"""Works out from the contact forces what a robot holds. Nothing is remembered, so any way of grasping counts."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.base import GRAVITY, Contact
from dex_isaac_mcp.models.chains import hands_of
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import apply, inverse
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.sim.contacts import contact_totals

_BESIDE = 0.003  # m


class Support(NamedTuple):
    """What presses on a prop.

    Attributes:
        links: The robots' links that do, the strongest first.
        others: The props that do, and the floor.
        grip: How hard the links press against each other, summed over them, in N. What carries the prop is left out.
        weight: The prop's weight, in N.
    """

    links: list[str]
    others: list[str]
    grip: float
    weight: float

    @property
    def is_held(self) -> bool:
        """Whether links carry the prop alone, or squeeze it about hard enough to."""
        return bool(self.links) and (not self.others or self.grip > self.weight)


def prop_body(rig: Rig, prop: str) -> int:
    """A prop's index among the engine's bodies."""
    return len(rig.setup.model.links) + list(rig.props).index(prop)


def present_contacts(rig: Rig, progress: Progress) -> list[Contact]:
    """The contacts of the present state. Forces exist only within a step, so one is taken and undone."""
    with rig.trial(is_observed=False):
        rig.run(1, progress.uncounted())
        return last_contacts(rig)


def last_contacts(rig: Rig, bodies: Collection[int] | None = None) -> list[Contact]:
    """`contact_totals`. Kit says only which links are pressed, so there a link is taken to touch a prop beside it."""
    if "contact_pairs" in rig.engine.capabilities:
        return contact_totals(rig, bodies)
    contacts = [replace(contact, second=_prop_beside(rig, contact.first)) for contact in contact_totals(rig)]
    return [contact for contact in contacts if bodies is None or contact.first in bodies or contact.second in bodies]


def _prop_beside(rig: Rig, link: int) -> int | None:
    """The nearest prop of which a shape's bounds meet those of a link, if there is one."""
    poses, colliders = rig.engine.body_poses(), rig.setup.model.links[link].colliders
    if not colliders:
        return None
    points = apply(poses[link], collider_points(colliders))
    distances = {}
    for body, prop in enumerate(rig.props.values(), len(rig.setup.model.links)):
        own = apply(inverse(poses[body]), points)
        for shape in (geom.triangles().vertices for geom in prop.link.colliders):
            if np.maximum(own.min(axis=0) - shape.max(axis=0), shape.min(axis=0) - own.max(axis=0)).max() < _BESIDE:
                distances[body] = float(np.linalg.norm(own.mean(axis=0) - prop.link.inertial.centre))
    return min(distances, key=distances.__getitem__, default=None)


def support_of(rig: Rig, prop: str, contacts: list[Contact]) -> Support:
    """Sum up what these contacts do to a prop."""
    body, names, link_count = prop_body(rig, prop), rig.body_names(), len(rig.setup.model.links)
    forces = {contact.first: -contact.force for contact in contacts if contact.second == body}
    forces |= {
        contact.second: contact.force for contact in contacts if contact.first == body and contact.second is not None
    }
    of_links = {other: force for other, force in forces.items() if 0 <= other < link_count}
    shared = sum(of_links.values(), np.zeros(3)) / max(len(of_links), 1)
    return Support(
        links=[names[other] for other in of_links],
        others=[names[other] for other in forces if other not in of_links],
        grip=sum(float(np.linalg.norm(force - shared)) for force in of_links.values()),
        weight=GRAVITY * rig.props[prop].link.inertial.mass,
    )


def held_props(rig: Rig, progress: Progress) -> dict[str, str]:
    """Each prop that is held, with the link that it moves with: the palm, if it is in a hand."""
    movable = [name for name, prop in rig.props.items() if prop.dynamic]
    if not movable:
        return {}
    model = rig.setup.model
    palms = {link: hand.palm for hand in hands_of(model) for link in model.subtree(hand.palm)}
    link_count = len(model.links)
    contacts = present_contacts(rig, progress)
    touched = {contact.second for contact in contacts if contact.first < link_count}
    supports = {name: support_of(rig, name, contacts) for name in movable if prop_body(rig, name) in touched}
    return {name: palms.get(held.links[0], held.links[0]) for name, held in supports.items() if held.is_held}
