"""Tries gains on every joint in every pose, and moves them until each meets its goal."""

from collections.abc import Collection, Mapping
from copy import copy

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.measure.parallel import parallel_map
from dex_isaac_mcp.measure.response.step import Response, respond, worst
from dex_isaac_mcp.measure.tuning.drives import Drive
from dex_isaac_mcp.measure.tuning.poses import Pose
from dex_isaac_mcp.scene.moves import settle
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig

Results = dict[str, list[Response]]
Limits = Mapping[str, Mapping[str, float]]
Scores = dict[str, tuple[float, Drive]]

_SOFTENING_ROUNDS, _MENDING_ROUNDS = 6, 8
_PATIENCE = 8  # settling times
_SCAN = ((0.7, 0.4, 0.2, 1.2, 2, 4, 8), (0.75, 0.87, 1.15, 1.33))  # Lags: coarsely, then around the best.


class Search:
    def __init__(self, rig: Rig, poses: list[Pose], drives: dict[str, Drive], progress: Progress) -> None:
        self._rig, self._poses, self.drives, self._progress = rig, poses, drives, progress
        self._given_up: set[str] = set()
        self._seconds = _PATIENCE * max(drive.aim.settling_time for drive in drives.values())

    @property
    def tuned(self) -> dict[str, Drive]:
        """The drives whose gains the search still moves."""
        return {name: drive for name, drive in self.drives.items() if name not in self._given_up}

    def give_up(self, names: Collection[str]) -> None:
        """From now on these joints have the gains that they came with. They are still measured."""
        self._given_up.update(names)

    def gains(self) -> Gains:
        stiffness, damping = ({name: drive.gains[i] for name, drive in self.tuned.items()} for i in range(2))
        return self._rig.gains.with_values(stiffness=stiffness, damping=damping)

    def run(self) -> Results:
        """Joints affect each other, so the results are always those of one trial of all the final gains."""
        results = self.measure(self.gains(), "a first guess")
        for number in range(_SOFTENING_ROUNDS + _MENDING_ROUNDS):
            may_soften = number < _SOFTENING_ROUNDS and not self._given_up
            drives = {name: copy(each) for name, each in self.tuned.items()}
            failing = [name for name, drive in drives.items() if not drive.will_do(results[name])]
            moved = [drives[name].adjust(results[name], may_soften) for name in (drives if may_soften else failing)]
            if not (failing or any(moved)) or all(
                drives[name].gains == each.gains for name, each in self.tuned.items()
            ):
                break
            self.drives = self.drives | drives
            results = self.measure(self.gains(), f"round {number + 1}")
        if failing := self.failing(results):
            known = {name: (self.drives[name].aim.miss(worst(results[name])), self.drives[name]) for name in failing}
            self.drives |= {name: drive for name, (_, drive) in self._scan(failing, {}, known).items()}
            results = self.measure(self.gains(), "the best that can be had")
        return results

    def failing(self, results: Results) -> list[str]:
        drives = {name: drive for name, drive in self.tuned.items() if not drive.is_hopeless}
        return [name for name, drive in drives.items() if drive.aim.miss(worst(results[name])) > 1]

    def would_meet(self, names: list[str], limits: Limits) -> list[str]:
        """Those that could meet their goals with these other limits."""
        return [name for name, (miss, _) in self._scan(names, limits, {}, until_met=True).items() if miss <= 1]

    def _scan(self, names: list[str], limits: Limits, known: Scores, until_met: bool = False) -> Scores:
        """The best lag for each joint when it is very stiff: at its limits, nothing else is left to choose."""
        kept, best = self.drives, dict(known)
        centres = {name: kept[name].aim.settling_time / 4 for name in names}
        for factors in _SCAN[: 2 - until_met]:
            for factor in factors:
                self.drives = kept | {name: kept[name].stiffened(centres[name] * factor) for name in names}
                for name, responses in self.measure_if_stable(
                    self.gains().with_values(**limits), "limits", names
                ).items():
                    miss = self.drives[name].aim.miss(worst(responses))
                    if name not in best or miss < 0.99 * best[name][0]:
                        best[name] = miss, self.drives[name]
                if until_met and all(name in best and best[name][0] <= 1 for name in names):
                    break
            centres |= {name: drive.lag for name, (_, drive) in best.items()}
        self.drives = kept
        return best

    def measure(self, gains: Gains, message: str, names: Collection[str] = (), seconds: float = 0) -> Results:
        """Each joint's response in each pose that it can step in. The present pose comes first."""
        rig, seconds, progress = self._rig, max(seconds, self._seconds), self._progress
        jobs = []
        for pose in self._poses:
            with rig.trial(pose.state._replace(gains=gains)):
                settle(rig, seconds, progress.aside())
                jobs += [(rig.save(), name, pose.steps[name]) for name in names or self.drives if name in pose.steps]
        progress.expect(max(progress.total, progress.done + 2 * len(jobs)), f"tuning: {message}")

        def work(index: int, aside: Progress) -> Response:
            state, name, size = jobs[index]
            with rig.trial(state):
                return respond(rig, name, size, seconds, aside)

        results: Results = {}
        for (_, name, _), response in zip(jobs, parallel_map(rig, work, range(len(jobs)), progress), strict=True):
            results.setdefault(name, []).append(response)
        return results

    def measure_if_stable(self, gains: Gains, message: str, names: Collection[str] = (), seconds: float = 0) -> Results:
        try:
            return self.measure(gains, message, names, seconds)
        except DivergedError:
            return {}
