"""Runs policy_stress in a worker: finds the level of each disturbance at which a policy begins to fail."""

import logging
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
from dex_isaac_mcp.policy.files import PolicyFile, new_output
from dex_isaac_mcp.policy.goals import follows_velocity, has_goal, sample_goals
from dex_isaac_mcp.policy.host.requests import StressRequest
from dex_isaac_mcp.policy.run_report import robot_warnings
from dex_isaac_mcp.policy.staging import new_scene
from dex_isaac_mcp.policy.stress.disturbances import RandomDisturber, Scale, burdened, scales_for
from dex_isaac_mcp.policy.tools.testing import Disturbance, PolicyStressed, StressPolicy, Tolerance
from dex_isaac_mcp.policy.trials import METRES_PER_RADIAN, Outcome, Stretch, run_trial
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import PACKAGE_DIR, Settings

log = logging.getLogger(__name__)

_SECONDS, _MEASURED_SECONDS = 6.0, 2.0
_WALK = (0.5, 0.0, 0.0)
_START_SCATTER = 0.05  # rad. Each trial's joints start up to this far from the default, so that no two are the same.
_SPEED_LOST, _LEAST_SPEED_LOST = 0.5, 0.25  # How far the velocity may stray: a share of the command, and in m/s.
_LEAST_SPEED_MISSED = 0.1  # m/s. Undisturbed, a policy may miss its command by that share, or by this.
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
    weakest = min((each for each in tolerances if each.fails_at), key=lambda each: each.margin, default=None)
    page = new_output(settings, f"{file.name}-stress", ".html")
    result = PolicyStressed(
        verdict=_verdict(weakest, tolerances, scales, bench.survival, command.trials),
        limits={tolerance.disturbance: tolerance.limit for tolerance in tolerances},
        weakest=weakest.disturbance if weakest else None,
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
        if self.robot.setup.fix_root_link and not (has_goal(policy) or file.config.prop):
            message = "this policy has a fixed base and no goal, so there is no way to tell whether it survives"
            raise UnsupportedError(message, "If it brings a link to a goal, name that in `command.body` of its JSON.")
        if command.command is None and has_goal(policy):
            self.command = sample_goals(policy)[0]
        else:
            self.command = policy.checked_command(command.command or (_WALK if follows_velocity(policy) else None))
        self.warnings = robot_warnings(self.robot, new_scene(file, self.robot).rig, file.config)
        self._most_stray = max(_SPEED_LOST * float(np.linalg.norm(self.command[:2])), _LEAST_SPEED_LOST)
        self._measure_undisturbed()
        if has_goal(policy):
            is_turn = file.config.command.kind == "orientation"
            allowed = f"{_GAP_GAINED / METRES_PER_RADIAN:g} rad" if is_turn else f"{_GAP_GAINED:g} m"
            self.survival = f"ends at most {allowed} further from its goal than it does undisturbed"
        elif self.robot.setup.fix_root_link:
            self.survival = "keeps hold of its prop"
        else:
            speed = f"{np.linalg.norm(self._velocity[:2]):.2f} m/s"
            self.survival = f"stays up, and ends within {self._most_stray:.2g} m/s of its undisturbed {speed}"

    def _measure_undisturbed(self) -> None:
        """Refuse a policy that fails or ignores its command anyway: one that stands still survives a great deal."""
        hint = "Call policy_check, or give a `command` that it can follow."
        outcomes = self._run(None, 0)
        finished = [outcome.measured[0] for outcome in outcomes if not outcome.failure]
        if len(finished) < 0.9 * len(outcomes):
            count = f"{len(outcomes) - len(finished)} trials of {len(outcomes)}"
            raise WrongStateError(f"the policy fails with no disturbance at all, in {count}", hint)
        self._velocity = np.median([each.velocity for each in finished], axis=0)
        self._gap, first_gap = np.median([(each.gap, each.first_gap) for each in finished], axis=0)
        if self._gap > max(first_gap / 2, _GAP_GAINED):
            raise WrongStateError("with no disturbance at all, the policy does not get half way to its goal", hint)
        allowed = max(_SPEED_LOST * float(np.linalg.norm(self.command[:2])), _LEAST_SPEED_MISSED)
        if follows_velocity(self._policy) and np.linalg.norm((self._velocity - self.command)[:2]) > allowed:
            got, asked = ((values[:2].round(2) + 0.0).tolist() for values in (self._velocity, self.command))
            raise WrongStateError(f"with no disturbance at all, the policy's vx and vy are {got} for {asked}", hint)

    def failure(self, disturbance: Disturbance, level: float) -> str | None:
        """How the policy most often fails at a level, or None if it survives nine trials in ten."""
        log.info("%s at %.3g", disturbance, level)
        failures = Counter(filter(None, map(self._failure_of, self._run(disturbance, level))))
        return failures.most_common(1)[0][0] if failures.total() > self._trials / 10 else None

    def _failure_of(self, outcome: Outcome) -> str | None:
        if outcome.failure:
            return str(outcome.failure.value)
        (measured,) = outcome.measured
        if has_goal(self._policy):
            return "missed its goal" if measured.gap - self._gap > _GAP_GAINED else None
        has_strayed = np.linalg.norm((measured.velocity - self._velocity)[:2]) > self._most_stray
        return "did not keep its velocity" if has_strayed else None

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


def _verdict(
    weakest: Tolerance | None, tolerances: list[Tolerance], scales: dict[Disturbance, Scale], survival: str, trials: int
) -> str:
    sentences = []
    if weakest:
        limit, usual = (f"{level:g}{scales[weakest.disturbance].unit}" for level in (weakest.limit, weakest.usual))
        sentences.append(f"The weakest point is {weakest.disturbance}: it survives {limit}, and {usual} is usual.")
    if short := [each.disturbance for each in tolerances if each.margin < 1]:
        sentences.append(f"It fails at the usual level of {join_names(short)}, so vary that more in training.")
    if unbounded := [each.disturbance for each in tolerances if each.fails_at is None]:
        sentences.append(f"No limit was found for {join_names(unbounded)}; the figure is the worst that is tried.")
    sentences.append(
        f"To survive, it {survival}, in nine tenths of {trials} trials of {_SECONDS:g} s on mujoco. So few trials make "
        "each limit rough. Each disturbance was tried alone and under one command: together, less of each is enough."
    )
    return " ".join(sentences)
