"""The stress test: rounds of rough commands from a seed, and the faults that they reveal."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import DivergedError, LimitError
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.tools.stress import Fault, StressFailure, StressResult, StressTest
from dex_isaac_mcp.measure.trace import hold_levels, levels_needed
from dex_isaac_mcp.measure.wording import count_of
from dex_isaac_mcp.models.kinematics import loop_gap
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, joint_speeds, move_to, select_joints, settle, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.contacts import contacts_loading_joint, describe_contact

_POSITION_TOLERANCE = 0.5  # How far a joint may pass a limit or leave its mimic's position, in usual steps.
_SPEED_TOLERANCE = 1.5  # In multiples of the velocity limit.
_LOOP_TOLERANCE_METRES = 0.003
_RETURN_TOLERANCE = 0.1  # How far from its start a joint may come to rest, as a fraction of its range.
_REST_TOLERANCE = 10.0  # In multiples of the tolerance that a step response uses.
_RETURN_SECONDS = 1.0
_REST_SECONDS = 10.0
_MOST_FAILURES_LISTED = 12


class _FaultFound(NamedTuple):
    fault: Fault
    joint: str | None
    message: str


def run_stress_rounds(loaded: Rig, command: StressTest, progress: Progress) -> StressResult:
    """Run the stress test. Each round starts from the same state, so its seed alone repeats it."""
    names = select_joints(loaded, command.joints)
    steps = loaded.steps_in(command.seconds)
    if steps * command.rounds > limits.STEPS or steps * len(loaded.index) > limits.TRACE_VALUES:
        message = f"this stress test is over the limit of {limits.STEPS:,} steps a call, "
        message += f"or of {limits.TRACE_VALUES:,} joint positions a round"
        raise LimitError(message, "Lower `rounds` or `seconds`.")
    rig = with_fixed_base(loaded)
    seeds = [(command.seed + i) % (limits.SEED + 1) for i in range(command.rounds)]
    progress.expect(len(seeds), "stress test")
    with rig.trial():
        settle(rig, _REST_SECONDS, progress.uncounted(), _REST_TOLERANCE)
        rounds = parallel_map(rig, lambda seed, aside: _run_round(rig, names, seed, steps, aside), seeds, progress)

    first_failures: dict[tuple[Fault, str | None], StressFailure] = {}
    for seed, faults in zip(seeds, rounds, strict=True):
        for found in faults:
            failure = StressFailure(seed, found.fault, found.joint, found.message)
            first_failures.setdefault((found.fault, found.joint), failure)
    failures = list(first_failures.values())[:_MOST_FAILURES_LISTED]
    failed_rounds = sum(1 for faults in rounds if faults)
    if failures:
        verdict = (
            f"{failed_rounds} of {count_of(len(seeds), 'round')} failed. "
            f"In the round with seed {failures[0].seed}, {failures[0].message}"
        )
    else:
        verdict = (
            f"The robot passed {count_of(len(seeds), 'round')} with no failure: the simulation did not diverge, the "
            "joints kept to their limits, and every joint came back to rest."
        )
    if rig is not loaded:
        verdict += " The floating base was held in the air, with no floor and no props."
    return StressResult(not failures, len(seeds), failed_rounds, verdict, failures)


def _run_round(rig: Rig, names: list[str], seed: int, steps: int, progress: Progress) -> list[_FaultFound]:
    """Send rough commands, send the joints back to where they began, and return what went wrong."""
    low, high = working_ranges(rig)
    rough_targets = low + _rough_levels(rig, seed, steps) * (high - low)
    targets = np.where(np.isin(rig.roles.driven, names), rough_targets, rig.targets[rig.driven])
    start_targets = by_name(rig, rig.targets)
    start_positions = rig.positions()
    with rig.trial():
        try:
            faults = list(_faults_in_motion(rig, rig.record(steps, progress, lambda at: targets[at - 1])))
            rig.set_targets(dict(zip(rig.roles.driven, targets[-1], strict=True)))
            move_to(rig, {name: start_targets[name] for name in names}, _RETURN_SECONDS, progress)
            return [*faults, *_faults_at_rest(rig, start_positions, high - low, progress)]
        except DivergedError as error:
            advice = "Lower the stiffness or the effort limit, or set a velocity limit."
            return [_FaultFound("diverged", None, f"{error.message}. {advice}")]


def _rough_levels(rig: Rig, seed: int, steps: int) -> Array:
    """Targets from 0 to 1, as (steps, driven joints). The first half is random, and the second alternates 0 and 1."""
    random = np.random.default_rng(seed)
    count = levels_needed(rig, steps)
    columns = []
    for _ in rig.roles.driven:
        first_half = hold_levels(rig, random, steps // 2, random.uniform(size=count))
        second_half = hold_levels(rig, random, steps - steps // 2, (np.arange(count) + random.integers(2)) % 2)
        columns.append(np.concatenate([first_half, second_half]))
    return np.column_stack(columns)


def _faults_in_motion(rig: Rig, motion: Motion) -> Iterator[_FaultFound]:
    model = rig.setup.model
    positions = motion.positions
    top_speeds = np.abs(joint_speeds(rig, motion)).max(axis=0)
    past_limits = np.maximum(rig.lower - positions, positions - rig.upper).max(axis=0)
    for index in rig.robot.joints:
        joint = model.movable[index]
        name, unit = joint.name, joint.unit
        tolerance = _POSITION_TOLERANCE * USUAL_STEP[unit]
        if past_limits[index] > tolerance:
            message = f"{name} went {past_limits[index]:.3g} {unit} past a position limit."
            yield _FaultFound("past_limit", name, f"{message} Lower the effort limit, or use a smaller time step.")
        speed_limit = rig.gains.velocity[name]
        if top_speeds[index] > _SPEED_TOLERANCE * speed_limit:
            message = (
                f"{name} reached {top_speeds[index]:.3g} {unit}/s, although its velocity limit is {speed_limit:g}."
            )
            yield _FaultFound("too_fast", name, message)
        if mimic := joint.mimic:
            expected = mimic.multiplier * positions[:, rig.index[mimic.leader]] + mimic.offset
            gap = np.abs(expected - positions[:, index]).max()
            if gap > tolerance:
                message = f"{name} strayed {gap:.3g} {unit} from the position that it should have as a mimic of "
                yield _FaultFound("linkage_open", name, f"{message}{mimic.leader}.")
    if model.loops:
        samples = positions[:: max(1, len(positions) // 40)]
        gap = max(loop_gap(model, by_name(rig, sample)) for sample in samples)
        if gap > _LOOP_TOLERANCE_METRES:
            message = f"a closed chain of links came apart by {gap * 1000:.1f} mm."
            yield _FaultFound("linkage_open", None, f"{message} Set a velocity limit, or use a smaller time step.")


def _faults_at_rest(rig: Rig, start_positions: Array, ranges: Array, progress: Progress) -> Iterator[_FaultFound]:
    """Name the joint that moves most if the robot does not come to rest, or else the one furthest from its start."""
    if not settle(rig, _REST_SECONDS, progress, _REST_TOLERANCE):
        swings = np.ptp(rig.record(rig.steps_in(0.5), progress).positions, axis=0)
        index = max(rig.robot.joints, key=lambda index: swings[index] / USUAL_STEP[rig.roles.joints[index].unit])
        joint = rig.roles.joints[index]
        message = (
            f"{joint.name} was still moving by {swings[index]:.3g} {joint.unit}, {_REST_SECONDS:g} s after the "
            "commands ended. Check its damping with sim_step_response."
        )
        yield _FaultFound("restless", joint.name, message)
        return
    offsets = np.abs(rig.positions() - start_positions)[rig.driven]
    if (offsets > _RETURN_TOLERANCE * ranges + 1e-4).any():
        index = int(np.argmax(offsets / (ranges + 1e-9)))
        joint = rig.joint(rig.roles.driven[index])
        message = f"{joint.name} did not return, and stopped {offsets[index]:.3g} {joint.unit} from where it began"
        if contacts := contacts_loading_joint(rig, joint.name):
            message += f": {' is caught on '.join(describe_contact(rig, contacts[0]).links)}."
        else:
            message += ". Run sim_range_test to find what stops it."
        yield _FaultFound("stuck", joint.name, message)
