"""Which bodies press on each other, summed for each pair of bodies."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.linkage import coupled_joints, downstream_bodies
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurements
from dex_isaac_mcp.sim.tools.props import ContactReport

_NEGLIGIBLE_NEWTONS = 1e-6


class KnownContacts:
    """The contacts that were last found. They hold for as long as no body has moved."""

    def __init__(self) -> None:
        self._poses = b""
        self._contacts: list[ContactReport] = []

    def remember(self, rig: Rig, contacts: list[ContactReport]) -> None:
        self._poses, self._contacts = rig.engine.body_poses().tobytes(), contacts

    def at(self, poses: Array) -> list[ContactReport] | None:
        """None if the bodies were elsewhere then."""
        return self._contacts if poses.tobytes() == self._poses else None


def summed_contacts(rig: Rig, progress: Progress) -> list[ContactReport]:
    """Report the contacts of the present state. Forces exist only within a step, so one is taken as a trial."""
    with rig.trial():
        rig.run(1, progress)
        return [describe_contact(rig, contact) for contact in contact_totals(rig)]


def contact_totals(rig: Rig, bodies: Collection[int] | None = None) -> list[Contact]:
    """Sum the contacts of the step that was just taken into one for each pair of bodies, the strongest first.

    Args:
        bodies: If given, only the pairs that include one of these bodies are kept, with that body as their `first`.
    """
    by_pair: dict[tuple[int, int | None], list[Contact]] = defaultdict(list)
    for contact in rig.engine.contacts():
        # A contact with no second body is kept, because it helps to guess that of another.
        is_wanted = bodies is None or contact.second is None or contact.first in bodies or contact.second in bodies
        if is_wanted and math.hypot(*contact.force) > _NEGLIGIBLE_NEWTONS:
            ordered = _order_bodies(contact)
            by_pair[ordered.first, ordered.second].append(ordered)
    totals = [_sum_contacts(contacts) for contacts in by_pair.values()]
    totals.sort(key=lambda contact: -float(np.linalg.norm(contact.force)))
    return totals if bodies is None else _contacts_on(bodies, totals)


def contacts_loading_joint(rig: Rig, name: str) -> list[Contact]:
    """Find the contacts of the last step that load the joint `name`, each with the link that it moves as `first`.

    A contact between two links that the joint carries along together puts no load on it, and is left out.
    """
    contacts = contact_totals(rig)
    if not contacts:
        return []
    joints = coupled_joints(rig, name)
    moved_bodies = downstream_bodies(rig, joints)
    carried_together = moved_bodies if len(joints) == 1 else set()
    return [contact for contact in _contacts_on(moved_bodies, contacts) if contact.second not in carried_together]


def describe_contact(rig: Rig, contact: Contact) -> ContactReport:
    """Turn a contact into a tool's result, with the bodies' names and rounded numbers."""
    names = rig.body_names()
    links = [names[body] for body in (contact.first, contact.second) if body is not None]
    position = None if contact.position is None else round_measurements(contact.position.round(5))
    return ContactReport(links, round_measurements(contact.force.round(5)), position)


def _contacts_on(bodies: Collection[int], contacts: list[Contact]) -> list[Contact]:
    """Keep the contacts that involve one of `bodies`, and make that body the first."""
    kept = []
    for contact in contacts:
        pair = contact if contact.second is not None else _guess_second_body(contact, contacts)
        if pair.first in bodies:
            kept.append(pair)
        elif pair.second in bodies:
            kept.append(_swap_bodies(pair))
    return kept


def _guess_second_body(total: Contact, totals: list[Contact]) -> Contact:
    """Kit knows only each link's total force. A link that feels the opposite force is taken to be the other body."""
    tolerance = 0.1 * np.linalg.norm(total.force)
    opposites = (other.first for other in totals if np.linalg.norm(other.force + total.force) < tolerance)
    return replace(total, second=next(opposites, None))


def _order_bodies(contact: Contact) -> Contact:
    """Put the body with the lower index first, except that the floor, which is -1, comes last."""
    if contact.second is not None and (contact.first < 0 or 0 <= contact.second < contact.first):
        return _swap_bodies(contact)
    return contact


def _swap_bodies(contact: Contact) -> Contact:
    assert contact.second is not None
    return replace(contact, first=contact.second, second=contact.first, force=-contact.force)


def _sum_contacts(contacts: list[Contact]) -> Contact:
    if len(contacts) == 1:
        return contacts[0]
    forces = np.array([contact.force for contact in contacts])
    points = [contact.position for contact in contacts if contact.position is not None]
    centre = np.average(points, axis=0, weights=np.linalg.norm(forces, axis=1)) if points else None
    return replace(contacts[0], force=forces.sum(axis=0), position=centre)
