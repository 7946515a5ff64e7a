"""Runs policy_stress in a worker: finds the level of each disturbance at which a policy begins to fail."""

import logging
import os
from collections import Counter
from collections.abc import Callable

import numpy as np

from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import put_at_start, set_up_robot
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WrongStateError, join_names
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.media.pages import write_html
from dex_isaac_mcp.policy.files import PolicyFile
from dex_isaac_mcp.policy.host.requests import StressRequest
from dex_isaac_mcp.policy.run_report import robot_warnings
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.stress.disturbances import RandomDisturber, Scale, burdened, scales_for
from dex_isaac_mcp.policy.tools.testing import Disturbance, PolicyStressed, StressPolicy, Tolerance
from dex_isaac_mcp.policy.trials import Outcome, Stretch, has_goal, run_trial
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import PACKAGE_DIR, Settings

log = logging.getLogger(__name__)

_SECONDS, _MEASURED_SECONDS = 6.0, 2.0
_WALK = (0.5, 0.0, 0.0)
_START_SCATTER = 0.05  # rad. Each trial's joints start up to this far from the default, so that no two are the same.
_SPEED_LOST, _LEAST_SPEED_LOST = 0.5, 0.25  # How far the velocity may stray: a share of the command, and in m/s.
_GAP_GAINED = 0.05  # m. How much further from its goal an arm may end.
_HALVINGS = 4  # Of the last factor of 2, which leaves about 4%.
_MILDEST = 1 / 16  # The least severity that is tried.


def stress(request: StressRequest) -> PolicyStressed:
    """The worker's entry point."""
    command, settings = request.command, Settings.from_env()
    file = PolicyFile.open(command.policy, settings)
    bench = _TestBench(file, command)
    scales = scales_for(file.config, bench.robot)
    if others := [name for name in command.disturbances or () if name not in scales]:
        raise BadArgumentError(
            f"{join_names(others)} cannot be tried on this policy", f"Choose from {join_names(scales)}."
        )
    tolerances = [
        _find_tolerance(name, scales[name], bench.failure, bench.robot.setup.dt)
        for name in dict.fromkeys(command.disturbances or scales)
    ]
    weakest = min(tolerances, key=lambda tolerance: tolerance.margin)
    page = settings.outputs / "policies" / f"{file.name}-stress-{os.urandom(3).hex()}.html"
    result = PolicyStressed(
        verdict=_verdict(weakest, tolerances, bench.survival, command.trials),
        limits={tolerance.disturbance: tolerance.limit for tolerance in tolerances},
        weakest=weakest.disturbance,
        tolerances=tolerances,
        command=bench.command.tolist(),
        page=str(page),
        warnings=[*bench.warnings, *file.network.warnings],
    )
    write_html(PACKAGE_DIR / "policy/stress/page.html", page, result=result, name=file.name, path=file.path)
    return result


class _TestBench:
    """Runs the trials of one level. Making it runs them with no disturbance, which the policy must survive.

    Attributes:
        survival: What counts as surviving, in words.
    """

    def __init__(self, file: PolicyFile, command: StressPolicy) -> None:
        self._file = file
        self._trials, self._seed = command.trials, command.seed
        self.robot = set_up_robot(file.read_robot(), file.config, file.settings)
        self._policy = policy = Policy(file.config, file.network, self.robot.start)
        self._has_goal = has_goal(file.config)
        if self.robot.setup.fix_root_link and not self._has_goal:
            message = "this policy has a fixed base and no goal, so there is no way to tell whether it survives"
            raise UnsupportedError(message, "If it brings a link to a goal, name that in `command.body` of its JSON.")
        settings = file.config.command
        walks = settings.kind == "velocity" and policy.is_commanded and settings.default is None
        self.command = policy.checked_command(command.command or (_WALK if walks else None))
        self.warnings = robot_warnings(self.robot, new_scene(file, self.robot).rig, file.config)
        undisturbed = self._run(None, 0)
        finished = [outcome.measured[0] for outcome in undisturbed if not outcome.failure]
        if len(finished) < 0.9 * len(undisturbed):
            message = f"the policy fails with no disturbance at all, in {len(undisturbed) - len(finished)} trials"
            raise WrongStateError(f"{message} of {len(undisturbed)}", "Call policy_check, or give a gentler `command`.")
        self._undisturbed = np.median(finished, axis=0)
        self._most_stray = max(_SPEED_LOST * float(np.linalg.norm(self.command[:2])), _LEAST_SPEED_LOST)
        self.survival = (
            f"ends at most {_GAP_GAINED:g} m further from its goal than the {self._undisturbed[0]:.2g} m undisturbed"
            if self._has_goal
            else f"stays up, and ends within {self._most_stray:.2g} m/s of the {self._undisturbed[0]:.2f} m/s that it "
            "has undisturbed"
        )

    def failure(self, disturbance: Disturbance, level: float) -> str | None:
        """How the policy most often fails at a level, or None if it survives nine trials in ten."""
        log.info("%s at %.3g", disturbance, level)
        failures = Counter(filter(None, map(self._failure_of, self._run(disturbance, level))))
        return failures.most_common(1)[0][0] if failures.total() > self._trials / 10 else None

    def _failure_of(self, outcome: Outcome) -> str | None:
        if outcome.failure:
            return outcome.failure
        change = outcome.measured[0] - self._undisturbed
        if self._has_goal:
            return "missed its goal" if change[0] > _GAP_GAINED else None
        return "did not keep its velocity" if np.linalg.norm(change[:2]) > self._most_stray else None

    def _run(self, disturbance: Disturbance | None, level: float) -> list[Outcome]:
        robot = burdened(self.robot, self._file.config, disturbance, level)
        rig = new_scene(self._file, robot).rig
        start, acted = rig.save(), self._policy.joints.acted
        stretch = Stretch("", self.command, _SECONDS, _SECONDS - _MEASURED_SECONDS)

        def trial(number: int, _: Progress) -> Outcome:
            rig.restore(start)
            pose = robot.setup.start.copy()
            pose[acted] += np.random.default_rng([self._seed, number]).uniform(
                -_START_SCATTER, _START_SCATTER, len(acted)
            )
            put_at_start(rig, pose.clip(rig.lower, rig.upper), robot.setup.model.root_pose)
            controller = PolicyController(self._policy, rig, self.command)
            disturber = RandomDisturber(rig, controller, disturbance, level, [self._seed, number, 1])
            return run_trial(rig, controller, [stretch], disturber)

        return parallel_map(rig, trial, range(self._trials), Progress(), are_long=True)


def _find_tolerance(
    name: Disturbance, scale: Scale, failure_at: Callable[[Disturbance, float], str | None], dt: float
) -> Tolerance:
    """Double or halve the usual level until the outcome changes, and then close in on where it does."""
    failures: dict[float, str | None] = {}

    def survives(severity: float) -> bool:
        level = scale.level(severity)
        level = round(max(round(level / dt), 1) * dt, 9) if name == "delay" else significant(level, 3)
        if level not in failures:
            failures[level] = failure_at(name, level)
        return not failures[level]

    worst = scale.severity(scale.worst)
    mild = severe = 1.0
    while survives(severe) and severe < worst:
        mild, severe = severe, min(2 * severe, worst)
    while not survives(mild) and mild > _MILDEST:
        mild, severe = mild / 2, mild
    for _ in range(_HALVINGS if survives(mild) and not survives(severe) else 0):
        middle = (mild + severe) / 2
        mild, severe = (middle, severe) if survives(middle) else (mild, middle)
    by_severity = sorted(failures, key=scale.severity)
    fails_at = next((level for level in by_severity if failures[level]), None)
    survived = by_severity[: by_severity.index(fails_at)] if fails_at else by_severity
    return Tolerance(
        disturbance=name,
        meaning=scale.meaning,
        limit=survived[-1] if survived else float("inf") if name == "friction" else 0.0,
        fails_at=fails_at,
        usual=scale.usual,
        margin=significant(scale.severity(survived[-1]), 2) if survived else 0.0,
        failure=f"It {failures[fails_at]}." if fails_at else None,
    )


def _verdict(weakest: Tolerance, tolerances: list[Tolerance], survival: str, trials: int) -> str:
    sentences = [
        f"The weakest point is {weakest.disturbance}: the policy survives {weakest.limit:g}, where {weakest.usual:g} "
        "is usual."
    ]
    if short := [each.disturbance for each in tolerances if each.margin < 1]:
        sentences.append(f"It survives less than is usual of: {join_names(short)}. Randomise these in training.")
    if unbounded := [each.disturbance for each in tolerances if each.fails_at is None]:
        sentences.append(f"No limit was found for {join_names(unbounded)}; the figure is the worst that is tried.")
    sentences.append(
        f"To survive, it {survival}, in nine tenths of {trials} trials of {_SECONDS:g} s on mujoco. So few trials make "
        "each limit rough. Each disturbance was tried alone and under one command: together, less of each is enough."
    )
    return " ".join(sentences)
