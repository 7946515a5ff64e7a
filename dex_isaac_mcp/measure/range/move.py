"""One move of some joints to their goals, recorded so that it can be repeated with one thing changed."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import WATCH_SECONDS, ramp_schedule
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig, RigState, concatenate_motions

APPROACH_SECONDS = 10.0  # The longest that the joints get to reach the position that a test starts from.
ARRIVAL_TOLERANCE = 0.1  # A joint that ends within this fraction of the move from its goal has arrived.

_REST_TOLERANCE = 1e-4  # The fraction of its range by which a joint at rest may drift while it is watched.
_MOVING_SPEED = 0.02  # In ranges per second.
_TAIL_SECONDS = 2.0


@dataclass(frozen=True)
class Move:
    """A move that has been made. Its arrays are by movable joint.

    Attributes:
        ramp_steps: The steps over which the targets went to the goals.
        max_steps: The steps that the move was allowed.
        tail: The positions at each step of the last few seconds.
    """

    start: RigState
    start_positions: Array
    goals: Mapping[str, float]
    ramp_steps: int
    max_steps: int
    end: RigState
    tail: Array
    came_to_rest: bool

    def final_position(self, rig: Rig, name: str) -> float:
        """Where the joint was when the move ended."""
        return float(self.tail[-1, rig.index[name]])

    def shortfall(self, rig: Rig, name: str) -> float:
        """How far from its goal the joint ended, in rad or m."""
        return abs(self.goals[name] - self.final_position(rig, name))

    def is_still_moving(self, rig: Rig, name: str) -> bool:
        """Whether the joint was still moving towards its goal at the end, and had not turned back lately."""
        joint = rig.joint(name)
        path = self.tail[:, rig.index[name]]
        speeds = np.diff(path) * np.sign(self.goals[name] - path[-1]) / rig.setup.dt / (joint.upper - joint.lower)
        return bool(speeds[-1] > _MOVING_SPEED and (speeds[len(speeds) // 4 :] > -_MOVING_SPEED).all())


def run_move(
    rig: Rig,
    goals: Mapping[str, float],
    ramp_steps: int,
    max_steps: int,
    progress: Progress,
    after_each_step: Callable[[], None] | None = None,
) -> Move:
    """Ramp the targets to the goals, and step until those joints are at rest or `max_steps` have passed."""
    start = rig.save()
    start_positions = rig.positions()
    schedule = ramp_schedule(rig, goals, ramp_steps)
    moved = [rig.index[name] for name in goals]
    rest_tolerance = _REST_TOLERANCE * (rig.upper - rig.lower)[moved]
    watch_steps = max(2, rig.steps_in(WATCH_SECONDS))
    chunk_steps = 1 if after_each_step else watch_steps
    tail_chunks = math.ceil(rig.steps_in(_TAIL_SECONDS) / chunk_steps)
    chunks: list[Motion] = []
    came_to_rest = False
    for done in range(0, max_steps, chunk_steps):
        steps = min(chunk_steps, max_steps - done)
        chunks.append(rig.record(steps, progress, lambda at: schedule(at + done)))  # noqa: B023 (it is called at once)
        del chunks[:-tail_chunks]
        if after_each_step:
            after_each_step()
        elapsed = done + chunk_steps
        if elapsed >= ramp_steps + rig.motors.latency + watch_steps and elapsed % watch_steps == 0:
            recent = concatenate_motions(chunks[-(watch_steps // chunk_steps) :]).positions[:, moved]
            came_to_rest = bool((np.ptp(recent, axis=0) <= rest_tolerance).all())
            if came_to_rest:
                break
    tail = concatenate_motions(chunks).positions
    return Move(start, start_positions, goals, ramp_steps, max_steps, rig.save(), tail, came_to_rest)
