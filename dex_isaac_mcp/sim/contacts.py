"""What presses on what, summed for each pair of bodies."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.scene.linkage import coupled_joints, downstream_bodies
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.stats import round_measurements
from dex_isaac_mcp.sim.tools.props import Touching

_NEGLIGIBLE_NEWTONS = 1e-6


def summed_contacts(rig: Rig, progress: Progress) -> list[Touching]:
    """Forces exist only within a step, so one is taken as a trial."""
    with rig.trial():
        rig.run(1, progress)
        return [described(rig, contact) for contact in pressing(rig)]


def pressing(rig: Rig, bodies: Collection[int] | None = None) -> list[Contact]:
    """One contact for each pair in the step that was just taken, the strongest first.

    With `bodies`, only the pairs that have one of them, which comes first.
    """
    pairs: dict[tuple[int, int | None], list[Contact]] = defaultdict(list)
    for contact in rig.engine.contacts():
        if np.linalg.norm(contact.force) > _NEGLIGIBLE_NEWTONS:
            is_turned = contact.second is not None and (contact.first < 0 or 0 <= contact.second < contact.first)
            turned = _turned(contact) if is_turned else contact
            pairs[turned.first, turned.second].append(turned)
    summed = sorted(map(_summed, pairs.values()), key=lambda contact: -float(np.linalg.norm(contact.force)))
    return summed if bodies is None else _facing(summed, bodies)


def against(rig: Rig, name: str) -> list[Contact]:
    """Those of `pressing` that a joint feels: not those between two links that it carries along as one."""
    if not (contacts := pressing(rig)):
        return []
    tied = coupled_joints(rig, name)
    moved = downstream_bodies(rig, tied)
    as_one = moved if len(tied) == 1 else set()
    return [each for each in _facing(contacts, moved) if each.second not in as_one]


def described(rig: Rig, contact: Contact) -> Touching:
    names = rig.body_names()
    links = [names[body] for body in (contact.first, contact.second) if body is not None]
    position = None if contact.position is None else round_measurements(contact.position.round(5))
    return Touching(links, round_measurements(contact.force.round(5)), position)


def _facing(contacts: list[Contact], bodies: Collection[int]) -> list[Contact]:
    paired = (each if each.second is not None else _paired(each, contacts) for each in contacts)
    return [
        each if each.first in bodies else _turned(each) for each in paired if {each.first, each.second} & set(bodies)
    ]


def _paired(total: Contact, totals: list[Contact]) -> Contact:
    """Kit knows only each link's total. A link that feels the opposite force is taken to be the other body."""
    slack = 0.1 * np.linalg.norm(total.force)
    return replace(total, second=next((t.first for t in totals if np.linalg.norm(t.force + total.force) < slack), None))


def _turned(contact: Contact) -> Contact:
    assert contact.second is not None
    return replace(contact, first=contact.second, second=contact.first, force=-contact.force)


def _summed(contacts: list[Contact]) -> Contact:
    forces = np.array([contact.force for contact in contacts])
    points = [contact.position for contact in contacts if contact.position is not None]
    middle = np.average(points, 0, np.linalg.norm(forces, axis=1)) if points else None
    return replace(contacts[0], force=forces.sum(axis=0), position=middle)
