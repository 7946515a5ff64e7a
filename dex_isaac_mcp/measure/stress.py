"""Rough commands from a seed, and the faults that they bring out."""

from collections.abc import Iterator

import numpy as np

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import DivergedError, LimitError
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.tools.stress import Fault, Stressed, StressFailure, StressTest
from dex_isaac_mcp.measure.trace import most_holds, random_holds
from dex_isaac_mcp.models.kinematics import loop_gap
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.moves import USUAL_STEP, by_name, joint_speeds, move_to, select_joints, settle, with_fixed_base
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Motion, Rig
from dex_isaac_mcp.scene.wave import working_ranges
from dex_isaac_mcp.sim.contacts import against, described

Found = tuple[Fault, str | None, str]

_TOLERATED = 0.5  # Of the usual step: past a limit, or off a mimic's position.
_TOO_FAST = 1.5
_LOOP_GAP = 0.003  # metres
_NOT_BACK = 0.1  # of the range
_RETURN_SECONDS, _REST_SECONDS = 1.0, 10.0
_STILL = 10.0  # The tolerance for rest, over that of a step response.
_MOST_TOLD = 12


def stress(loaded: Rig, command: StressTest, progress: Progress) -> Stressed:
    names, steps = select_joints(loaded, command.joints), loaded.steps_in(command.seconds)
    if steps * command.rounds > limits.STEPS or steps * len(loaded.index) > limits.TRACE_VALUES:
        message = (
            f"that passes the limit of {limits.STEPS:,} steps a call, or of {limits.TRACE_VALUES:,} positions a round"
        )
        raise LimitError(message, "Give fewer rounds or seconds.")
    rig, seeds = with_fixed_base(loaded), [(command.seed + i) % (limits.SEED + 1) for i in range(command.rounds)]
    progress.expect(len(seeds), "stress test")
    with rig.trial():
        settle(rig, _REST_SECONDS, progress.aside(), _STILL)
        rounds = parallel_map(rig, lambda seed, aside: _round(rig, names, seed, steps, aside), seeds, progress)
    firsts: dict[object, StressFailure] = {}
    for seed, found in zip(seeds, rounds, strict=True):
        for fault, joint, message in found:
            firsts.setdefault((fault, joint), StressFailure(seed, fault, joint, message))
    failures, failed = list(firsts.values())[:_MOST_TOLD], sum(map(bool, rounds))
    verdict = f"All {len(seeds)} rounds pass: nothing diverged or passed a limit, and every joint came back to rest."
    if failures:
        verdict = f"{failed} of {len(seeds)} rounds fail. With seed {failures[0].seed}: {failures[0].message}"
    verdict += " The base was held in the air." * (rig is not loaded)
    return Stressed(not failures, len(seeds), failed, verdict, failures)


def _round(rig: Rig, names: list[str], seed: int, steps: int, progress: Progress) -> list[Found]:
    """Half of it is random targets, and half goes from limit to limit. Then the joints go back."""
    random, count, (low, high) = np.random.default_rng(seed), most_holds(rig, steps), working_ranges(rig)
    units = np.array([
        [
            *random_holds(rig, random, steps // 2, random.uniform(size=count)),
            *random_holds(rig, random, steps - steps // 2, (np.arange(count) + random.integers(2)) % 2),
        ]
        for _ in low
    ]).T  # fmt: skip
    targets = np.where(np.isin(rig.roles.driven, names), low + units * (high - low), rig.targets[rig.driven])
    home, rested = by_name(rig, rig.targets), rig.positions()
    with rig.trial():
        try:
            found = list(_in_motion(rig, rig.record(steps, progress, lambda at: targets[at - 1])))
            rig.set_targets(dict(zip(rig.roles.driven, targets[-1], strict=True)))
            move_to(rig, {name: home[name] for name in names}, _RETURN_SECONDS, progress)
            return [*found, *_afterwards(rig, rested, high - low, progress)]
        except DivergedError as error:
            return [("diverged", None, f"{error.message}. Lower the stiffness or the effort, or set a velocity limit.")]


def _in_motion(rig: Rig, motion: Motion) -> Iterator[Found]:
    model, positions, speeds = rig.setup.model, motion.positions, np.abs(joint_speeds(rig, motion)).max(axis=0)
    beyond = np.maximum(rig.lower - positions, positions - rig.upper).max(axis=0)
    for i, joint in enumerate(model.movable):
        name, unit, most = joint.name, joint.unit, _TOLERATED * USUAL_STEP[joint.unit]
        if beyond[i] > most:
            yield (
                "past_limit",
                name,
                f"{name} went {beyond[i]:.3g} {unit} past a limit. Lower the effort, or the time step.",
            )
        if speeds[i] > _TOO_FAST * (limit := rig.gains.velocity[name]):
            yield "too_fast", name, f"{name} reached {speeds[i]:.3g} {unit}/s, and its velocity limit is {limit:g}."
        if mimic := joint.mimic:
            gap = np.abs(
                mimic.multiplier * positions[:, rig.index[mimic.leader]] + mimic.offset - positions[:, i]
            ).max()
            if gap > most:
                yield "linkage_open", name, f"{name} came {gap:.3g} {unit} apart from {mimic.leader}, which it mimics."
    sampled = positions[:: max(1, len(positions) // 40)] if model.loops else ()
    if (gap := max((loop_gap(model, by_name(rig, row)) for row in sampled), default=0)) > _LOOP_GAP:
        yield (
            "linkage_open",
            None,
            f"A loop opened by {gap * 1000:.1f} mm. Set a velocity limit, or a smaller time step.",
        )


def _afterwards(rig: Rig, rested: Array, spans: Array, progress: Progress) -> Iterator[Found]:
    if not settle(rig, _REST_SECONDS, progress, _STILL):
        swings = np.ptp(rig.record(rig.steps_in(0.5), progress).positions, axis=0)
        joint = rig.roles.joints[int(np.argmax(swings / [USUAL_STEP[joint.unit] for joint in rig.roles.joints]))]
        told = (
            f"{joint.name} still moves by {swings[rig.index[joint.name]]:.3g} {joint.unit} after {_REST_SECONDS:g} s."
        )
        yield "restless", joint.name, f"{told} See its sim_step_response."
        return
    offsets = np.abs(rig.positions() - rested)[rig.driven]
    if (offsets > _NOT_BACK * spans + 1e-4).any():
        index = int(np.argmax(offsets / (spans + 1e-9)))
        joint = rig.joint(rig.roles.driven[index])
        touches = [described(rig, contact).links for contact in against(rig, joint.name)]
        why = f": {' is caught on '.join(touches[0])}" if touches else ". See sim_range_test"
        yield "stuck", joint.name, f"{joint.name} stays {offsets[index]:.3g} {joint.unit} from where it began{why}."
