"""Measures a gait from the contacts of any number of feet."""

import numpy as np

from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.tools.run import FootFigures, GaitFigures
from dex_isaac_mcp.tasks.gait import landing_steps

_REGULAR = 0.7  # The least length of the mean of the landings' phases, as unit vectors.


def foot_contacts(setup: Setup, touching: list[set[int]]) -> dict[str, Array]:
    """For each foot, whether it touches something at each step.

    A foot is the end of a limb that touched something, or any other end that starts as low as one of those.
    So a foot that is never set down counts, and a hand that hangs in the air does not.
    """
    model, robot = setup.model, setup.robots[0]
    heads = [model.welded_to[model.links[index].name] for index in robot.links]
    joints = [model.movable[index] for index in robot.joints]
    carriers = {model.welded_to[joint.parent] for joint in joints}
    contacts = {joint.child: np.zeros(len(touching), bool) for joint in joints if joint.child not in carriers}
    for step, links in enumerate(touching):
        for link in links:
            if heads[link] in contacts:
                contacts[heads[link]][step] = True
    heights = _heights_at_start(setup)
    highest = max((heights[end] for end, is_down in contacts.items() if is_down.mean() > 0.05), default=-np.inf)
    return {end: is_down for end, is_down in contacts.items() if heights[end] <= highest + 0.02}


def _heights_at_start(setup: Setup) -> dict[str, float]:
    return {link: float(pose[2, 3]) for link, pose in link_poses(setup.model, setup.start_by_name()).items()}


def measure_gait(contacts: dict[str, Array], dt: float, speed: float) -> GaitFigures:
    """Give the figures of some steps that are `dt` apart, in which the base's mean speed was `speed`."""
    landings = {foot: landing_steps(is_down, dt) for foot, is_down in contacts.items()}
    cycle_starts = next(iter(landings.values()))
    feet = []
    for foot, is_down in contacts.items():
        rate = _step_rate(landings[foot], dt)
        feet.append(
            FootFigures(
                foot,
                duty=round(float(is_down.mean()), 2),
                steps_per_second=rate and round(rate, 2),
                stride=round(speed / rate, 3) if rate else None,
                phase=_phase(landings[foot], cycle_starts),
            )
        )
    counts = np.bincount(np.sum(list(contacts.values()), axis=0), minlength=len(contacts) + 1)
    return GaitFigures(feet, (counts / counts.sum()).round(2).tolist())


def _step_rate(landings: Array, dt: float) -> float | None:
    if len(landings) < 3:
        return None if len(landings) else 0.0
    return 1 / (float(np.diff(landings).mean()) * dt)


def _phase(landings: Array, cycle_starts: Array) -> float | None:
    if len(cycle_starts) < 3:
        return None
    within = landings[(landings >= cycle_starts[0]) & (landings <= cycle_starts[-1])]
    if len(within) < 2:
        return None
    cycles = np.interp(within, cycle_starts, np.arange(len(cycle_starts)))
    mean = np.exp(2j * np.pi * cycles).mean()
    return round(float(np.angle(mean)) / (2 * np.pi) % 1, 2) % 1 if abs(mean) > _REGULAR else None
