"""What presses on what, summed for each pair of bodies."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.commands.sim.props import Touching
from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.rig import Rig
from dex_isaac_mcp.measure.stats import tidy_all

_NEGLIGIBLE_NEWTONS = 1e-6


def touching(rig: Rig, progress: Progress) -> list[Touching]:
    """Forces exist only within a step, so one is taken as a trial."""
    with rig.trial():
        rig.run(1, progress)
        return [described(rig, contact) for contact in pressing(rig)]


def pressing(rig: Rig, bodies: Collection[int] | None = None) -> list[Contact]:
    """One contact for each pair in the step that was just taken, the strongest first.

    With `bodies`, only the pairs that have one of them, which comes first.
    """
    pairs: dict[tuple[int, int | None], list[Contact]] = defaultdict(list)

    def rank(body: int) -> tuple[bool, bool, int]:
        return body not in (bodies or ()), body < 0, body

    for contact in rig.engine.contacts():
        if contact.second is not None and rank(contact.second) < rank(contact.first):
            contact = replace(contact, first=contact.second, second=contact.first, force=-contact.force)
        if (bodies is None or contact.first in bodies) and np.linalg.norm(contact.force) > _NEGLIGIBLE_NEWTONS:
            pairs[contact.first, contact.second].append(contact)
    return sorted(map(_summed, pairs.values()), key=lambda contact: -float(np.linalg.norm(contact.force)))


def described(rig: Rig, contact: Contact) -> Touching:
    names = rig.body_names()
    links = [names[body] for body in (contact.first, contact.second) if body is not None]
    position = None if contact.position is None else tidy_all(contact.position.round(5))
    return Touching(links, tidy_all(contact.force.round(5)), position)


def _summed(contacts: list[Contact]) -> Contact:
    forces = np.array([contact.force for contact in contacts])
    points = [contact.position for contact in contacts if contact.position is not None]
    middle = np.average(points, 0, np.linalg.norm(forces, axis=1)) if points else None
    return replace(contacts[0], force=forces.sum(axis=0), position=middle)
