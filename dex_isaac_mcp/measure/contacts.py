"""What presses on what, summed for each pair of bodies."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dex_isaac_mcp.commands.sim.props import Touching
from dex_isaac_mcp.engines.base import Contact
from dex_isaac_mcp.measure.progress import Progress
from dex_isaac_mcp.measure.rig import Rig
from dex_isaac_mcp.measure.stats import tidy_all

_NEGLIGIBLE_NEWTONS = 1e-6


def touching(rig: Rig, props: Sequence[str], progress: Progress) -> list[Touching]:
    """Forces exist only within a step, so one is taken as a trial."""
    with rig.trial():
        rig.run(1, progress)
        contacts = rig.engine.contacts()
    pairs: dict[tuple[int, int | None], list[Contact]] = defaultdict(list)
    names = rig.body_names(props)
    for contact in contacts:
        if contact.second is not None and contact.second % len(names) < contact.first % len(names):
            contact = replace(contact, first=contact.second, second=contact.first, force=-contact.force)
        if np.linalg.norm(contact.force) > _NEGLIGIBLE_NEWTONS:
            pairs[contact.first, contact.second].append(contact)
    rows = [_summed([names[body] for body in pair if body is not None], found) for pair, found in pairs.items()]
    return sorted(rows, key=lambda row: -float(np.linalg.norm(np.array(row.force, float))))


def _summed(links: list[str], contacts: list[Contact]) -> Touching:
    forces = np.array([contact.force for contact in contacts])
    points = [contact.position for contact in contacts if contact.position is not None]
    middle = tidy_all(np.average(points, 0, np.linalg.norm(forces, axis=1)).round(5)) if points else None
    return Touching(links, tidy_all(forces.sum(axis=0).round(5)), middle)
