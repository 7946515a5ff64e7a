"""Tries gains on every joint in every pose, and adjusts them until each joint meets its goal."""

from collections.abc import Collection
from copy import copy
from typing import NamedTuple

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.response.step import StepRecording, measure_step
from dex_isaac_mcp.measure.tuning.drives import CandidateDrive
from dex_isaac_mcp.measure.tuning.poses import TuningPose
from dex_isaac_mcp.scene.moves import settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig, RigState

Responses = dict[str, list[StepRecording]]
"""Each joint's response in each pose that it can step in. The present pose comes first."""

_SOFTENING_ROUNDS = 6  # In these rounds every joint is adjusted, and may get softer.
_REPAIR_ROUNDS = 8  # In these only the joints that fail are adjusted, and never get softer.
_LONGEST_STEP = 8  # In settling times.
_COARSE_LAG_FACTORS = (0.7, 0.4, 0.2, 1.2, 2, 4, 8)
_FINE_LAG_FACTORS = (0.75, 0.87, 1.15, 1.33)


class _ScoredDrive(NamedTuple):
    worst_ratio: float
    drive: CandidateDrive


class Lifted(NamedTuple):
    """Limits to do without, such as "effort" or "delay", and the joints that are freed of them."""

    limits: Collection[str] = ()
    joints: Collection[str] = ()


class _StepJob(NamedTuple):
    rig: Rig
    state: RigState
    joint: str
    size: float


class GainSearch:
    """The search for the gains of several joints at once."""

    def __init__(
        self, rig: Rig, poses: list[TuningPose], drives: dict[str, CandidateDrive], progress: Progress
    ) -> None:
        self._rig = rig
        self._poses = poses
        self._drives = drives
        self._progress = progress
        self._given_up: set[str] = set()
        self._step_seconds = _LONGEST_STEP * max(drive.goal.settling_time for drive in drives.values())

    @property
    def active_drives(self) -> dict[str, CandidateDrive]:
        """The drives whose gains the search still adjusts."""
        return {name: drive for name, drive in self._drives.items() if name not in self._given_up}

    def give_up(self, names: Collection[str]) -> None:
        """From now on, give these joints their original gains. They are still measured."""
        self._given_up.update(names)

    def run(self) -> Responses:
        """Search, and return the responses with the final gains.

        Joints affect each other, so these always come from one trial with all the final gains together.
        """
        responses = self._measure(self._candidate_gains(), "trying a first guess")
        for round_index in range(_SOFTENING_ROUNDS + _REPAIR_ROUNDS):
            may_soften = round_index < _SOFTENING_ROUNDS and not self._given_up
            if not self._adjust_drives(responses, may_soften):
                break
            responses = self._measure(self._candidate_gains(), f"round {round_index + 1}")
        if failing := self.failing_joints(responses):
            so_far = {}
            for name in failing:
                drive = self._drives[name]
                so_far[name] = _ScoredDrive(drive.worst_ratio(responses[name]), drive)
            best = self._scan_lags(failing, Lifted(), so_far)
            self._drives = self._drives | {name: scored.drive for name, scored in best.items()}
            responses = self._measure(self._candidate_gains(), "measuring the best gains found")
        return responses

    def failing_joints(self, responses: Responses) -> list[str]:
        """The joints that are still being adjusted and miss their goals. Hopeless ones are judged elsewhere."""
        return [
            name
            for name, drive in self.active_drives.items()
            if not drive.is_hopeless and drive.worst_ratio(responses[name]) > 1
        ]

    def joints_that_would_pass(self, names: list[str], lifted: Lifted) -> list[str]:
        """Those of these joints that could meet their goals without some limits."""
        best = self._scan_lags(names, lifted, {}, stop_when_met=True)
        return [name for name, scored in best.items() if scored.worst_ratio <= 1]

    def measure_if_stable(
        self, gains: Gains, activity: str, names: Collection[str] = (), seconds: float = 0
    ) -> Responses:
        """Step these joints, or all, in every pose. The result is empty if the simulation diverges.

        Args:
            activity: What the progress report says.
            seconds: The longest that a step may take, if that is more than the search allows.
        """
        try:
            return self._measure(gains, activity, names, seconds)
        except DivergedError:
            return {}

    def _candidate_gains(self) -> Gains:
        drives = self.active_drives
        return self._rig.gains.with_values(
            stiffness={name: drive.gains.stiffness for name, drive in drives.items()},
            damping={name: drive.gains.damping for name, drive in drives.items()},
        )

    def _adjust_drives(self, responses: Responses, may_soften: bool) -> bool:
        """Adjust the gains for another round. Return False, and change nothing, if another round is of no use."""
        adjusted = {name: copy(drive) for name, drive in self.active_drives.items()}
        unfinished = [name for name, drive in adjusted.items() if not drive.is_finished(responses[name])]
        to_adjust = list(adjusted) if may_soften else unfinished
        changed_much = [adjusted[name].adjust(responses[name], may_soften) for name in to_adjust]
        if not unfinished and not any(changed_much):
            return False
        if all(drive.gains == self._drives[name].gains for name, drive in adjusted.items()):
            return False
        self._drives = self._drives | adjusted
        return True

    def _scan_lags(
        self, names: list[str], lifted: Lifted, so_far: dict[str, _ScoredDrive], stop_when_met: bool = False
    ) -> dict[str, _ScoredDrive]:
        """Find the best lag for each joint when it is very stiff. At a joint's limits, only the lag is left to choose.

        The scan is coarse first, and then fine around the best lag. With `stop_when_met` it is only coarse.
        """
        original = self._drives
        best = dict(so_far)
        ideal = lifted.joints if "control_hz" in lifted.limits else ()
        centres = {name: original[name].goal.settling_time / 4 for name in names}
        passes = [_COARSE_LAG_FACTORS] if stop_when_met else [_COARSE_LAG_FACTORS, _FINE_LAG_FACTORS]
        for factors in passes:
            for factor in factors:
                stiff = {
                    name: original[name].stiffest_with_lag(centres[name] * factor, name in ideal) for name in names
                }
                self._drives = original | stiff
                gains = self._candidate_gains().without(*lifted)
                for name, responses in self.measure_if_stable(gains, "testing the joints' limits", names).items():
                    ratio = stiff[name].worst_ratio(responses)
                    if name not in best or ratio < 0.99 * best[name].worst_ratio:
                        best[name] = _ScoredDrive(ratio, stiff[name])
                if stop_when_met and all(name in best and best[name].worst_ratio <= 1 for name in names):
                    break
            centres |= {name: scored.drive.lag for name, scored in best.items()}
        self._drives = original
        return best

    def _measure(self, gains: Gains, activity: str, names: Collection[str] = (), seconds: float = 0) -> Responses:
        progress = self._progress
        seconds = max(seconds, self._step_seconds)
        jobs = []
        for pose in self._poses:
            rig = pose.rig
            with rig.trial(pose.state._replace(gains=gains)):
                settle(rig, seconds, progress.uncounted())
                for name in names or self._drives:
                    if name in pose.steps:
                        jobs.append(_StepJob(rig, rig.save(), name, pose.steps[name]))
        progress.expect(max(progress.total, progress.done + 2 * len(jobs)), f"tuning: {activity}")

        def run_job(job: _StepJob, aside: Progress) -> StepRecording:
            with job.rig.trial(job.state):
                return measure_step(job.rig, job.joint, job.size, seconds, aside)

        responses: Responses = {}
        for job, response in zip(jobs, parallel_map(self._rig, run_job, jobs, progress), strict=True):
            responses.setdefault(job.joint, []).append(response)
        return responses
