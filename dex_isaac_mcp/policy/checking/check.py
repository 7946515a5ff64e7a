"""Runs policy_check in a worker: the static checks, the test, the search, and the verdict."""

from dataclasses import replace
from itertools import product
from pathlib import Path

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.policy import Policy
from dex_isaac_mcp.control.robot_setup import set_up_robot
from dex_isaac_mcp.errors import NotFoundError, join_names
from dex_isaac_mcp.policy.checking.conventions import SOMETIMES, SUSPECT, Change, conventions
from dex_isaac_mcp.policy.checking.judge import WORKING_ERROR, Judge, Score, describe_outcome
from dex_isaac_mcp.policy.checking.search import GOOD_ERROR, Search, Version, changed
from dex_isaac_mcp.policy.checking.static import renaming, size_fault, size_repairs, static_findings
from dex_isaac_mcp.policy.files import PolicyFile, new_output, write_policy
from dex_isaac_mcp.policy.host.requests import CheckRequest
from dex_isaac_mcp.policy.run_report import robot_warnings
from dex_isaac_mcp.policy.tools.testing import CheckPolicy, Evidence, PolicyChecked, PolicyFinding
from dex_isaac_mcp.policy.trials import Failure
from dex_isaac_mcp.settings import Settings

# A change is a mend only if it leaves at most this share of the error. A wrong value can lower the error of a policy
# that works by 40%, so there it must do more.
_ERROR_LEFT = {"failing": 0.7, "working": 0.5}
_LEAST_GAIN = 0.1
_RIVAL_RANK = 0.08  # Another version whose rank is this near to the best is named too.
_MOST_RIVALS = 3


def check(request: CheckRequest) -> PolicyChecked:
    """The worker's entry point."""
    file = PolicyFile.open(request.command.policy, Settings.from_env())
    return _Check(request.command, file).run()


class _Check:
    """One call of policy_check.

    Attributes:
        config: The policy JSON, with the robot's names for its joints if only their spelling differs.
    """

    def __init__(self, command: CheckPolicy, file: PolicyFile) -> None:
        self._command = command
        self._file = file
        self._source = file.read_robot()
        self._renaming = renaming(file.config, [joint.name for joint in self._source.model.movable])
        self.config = self._renaming.apply(file.config) if self._renaming else file.config

    def run(self) -> PolicyChecked:
        file, config = self._file, self.config
        network = file.network
        try:
            self._robot = robot = set_up_robot(self._source, config, file.settings)
            wrong_size = size_fault(config, network, robot)
        except NotFoundError as error:
            return _not_run(PolicyFinding("joint_name", _sentence(str(error))))
        self._findings = list(static_findings(config, robot))
        repairs = size_repairs(config, network, robot) if wrong_size else []
        if wrong_size:
            self._findings.insert(0, PolicyFinding("size", f"{_sentence(wrong_size.message)}."))
            if not repairs:
                return _not_run(*self._findings)
        first = repairs[0].apply(config) if repairs else config
        self._judge = judge = Judge(replace(file, config=first), self._source, Policy(first, network, robot.start))
        self._search = Search(judge, config, self._command.search_seconds)
        if repairs:
            self._search_after_repairs(repairs)
            return self._report(None)
        given = judge.score(config, judge.course)
        if not given.outcome.seconds and given.outcome.failure == Failure.NOT_FINITE:
            message = "The network's very first output is not finite, so its weights or its normaliser hold a NaN."
            return _not_run(*self._findings, PolicyFinding("not_finite", f"{message} Export an earlier checkpoint."))
        changes = conventions(config, robot)
        if not given.works:
            self._search.try_singles_and_pairs(changes)
        elif given.error > _LEAST_GAIN:
            most_rare = SUSPECT if given.error <= GOOD_ERROR else SOMETIMES
            self._search.try_all((change,) for change in changes if change.rarity <= most_rare)
        return self._report(given)

    def _search_after_repairs(self, repairs: list[Change]) -> None:
        """Try each repair of the size alone, and then with each other change, unless one works well by itself."""
        search = self._search
        search.try_all((repair,) for repair in repairs)
        for repair in repairs:
            if any(version.score.error <= GOOD_ERROR for version in search.working()):
                return
            search.try_all(product([repair], conventions(repair.apply(self.config), self._robot)))

    def _report(self, given: Score | None) -> PolicyChecked:
        """`given` is how the JSON did unchanged, or None if it could not run."""
        most_error = _most_error_of_a_mend(given)
        working = [version for version in self._search.working() if version.score.error <= most_error]
        best = next(iter(working), None)
        rivals = [
            each for each in working[1:] if best and each.rank < best.rank + _RIVAL_RANK and _is_other(each, best)
        ]
        rivals = rivals[:_MOST_RIVALS]
        is_running = bool(given and given.works)
        mends = [*filter(None, [self._renaming]), *(best.changes if best else ())]
        findings = [each for each in self._findings if each.code == "size" or each.code not in _codes(mends)]
        for change in mends:
            message = f"It works when {change.description}."
            if change.code == "size":
                findings[0] = replace(findings[0], message=f"{findings[0].message} {message}")
            else:
                findings.append(PolicyFinding(change.code, message))
        if not (best or is_running):
            findings.append(PolicyFinding("unexplained", self._unexplained()))
        evidence = [self._evidence("as given", given)] if given else []
        evidence += [self._evidence("mended", best.score)] if best else []
        evidence += [self._evidence(_describe(each), each.score) for each in rivals]
        path = (
            self._write(changed(self.config, best.changes if best else ())) if mends and (best or is_running) else None
        )
        return PolicyChecked(
            verdict=self._verdict(given, mends if path else [], rivals, findings),
            works=is_running and not self._renaming,
            findings=findings,
            evidence=evidence,
            tried=len(self._search.versions),
            path=path,
            warnings=[*robot_warnings(self._robot, self._judge.rig, self.config), *self._file.network.warnings],
        )

    def _evidence(self, version: str, score: Score) -> Evidence:
        outcome = describe_outcome(score, self._judge, self.config)
        return Evidence(version, score.works, outcome, round(score.error, 2) if not score.outcome.failure else None)

    def _unexplained(self) -> str:
        extent = "before the time ran out; raise search_seconds" if self._search.is_cut_short else "singly or in pairs"
        return (
            f"None of the {len(self._search.versions)} other conventions that were tried makes it work ({extent}). "
            "What remains: a normaliser that was left out of the export, a wrong default_pos, gains that differ by "
            "joint, another robot than in training, three faults at once, or a policy that never learned this."
        )

    def _write(self, config: PolicyConfig) -> str:
        file = self._file
        path = Path(self._command.path or new_output(file.settings, f"{file.name}-mended", ".json"))
        write_policy(replace(config, network=str(file.network_path), robot=file.robot), path)
        return str(path)

    def _verdict(
        self, given: Score | None, mends: list[Change], rivals: list[Version], findings: list[PolicyFinding]
    ) -> str:
        if not mends and not (given and given.works):
            return (
                f"The policy does not work as given, and no change that was tried helps. See: {_codes_text(findings)}."
            )
        if not mends:
            found = f"But see: {_codes_text(findings)}." if findings else "No fault was found."
            return f"The policy {self._what_it_does()} on mujoco. {found} {self._limits_of_test()}"
        state = "follows its commands only loosely" if given and given.works and not self._renaming else "does not work"
        sentences = [
            f"As given, the policy {state}. It {self._what_it_does()} when "
            f"{', and '.join(change.description for change in mends)}. The mended JSON has that."
        ]
        if rivals:
            sentences.append(
                f"It works nearly as well when {'; or when '.join(map(_describe, rivals))}. Simulation cannot tell "
                "these apart for certain."
            )
        if any(change.code in ("scale", "gains", "rate") and change.rarity > SUSPECT for change in mends):
            sentences.append("A change of scale, gains or rate can also just make up for a fault that was not tried.")
        sentences.append("Confirm the change against the training's configuration before you use a real robot.")
        return " ".join(sentences)

    def _what_it_does(self) -> str:
        if self._judge.has_goal:
            return "goes to its goals"
        return "stays up, and goes straight, turns and goes sideways as told" if self._judge.can_rank else "runs"

    def _limits_of_test(self) -> str:
        if self._judge.can_rank:
            return "A wrong value that the policy tolerates, such as a scale that is a little off, cannot be seen here."
        return (
            "It has no command that can be scored, so only a fall, a drop or an output that is not finite would show."
        )


def _most_error_of_a_mend(given: Score | None) -> float:
    if not given:
        return WORKING_ERROR
    return min(_ERROR_LEFT["working" if given.works else "failing"] * given.error, given.error - _LEAST_GAIN)


def _not_run(*findings: PolicyFinding) -> PolicyChecked:
    verdict = f"The policy cannot run as given, and no repair was found. {findings[-1].message}"
    return PolicyChecked(verdict, works=False, findings=list(findings), evidence=[], tried=0)


def _is_other(version: Version, best: Version) -> bool:
    """Whether a version is another explanation than the best, and not just that one with a further change."""
    return not set(version.changes) > set(best.changes)


def _codes(changes: list[Change]) -> set[str]:
    """The static findings that these changes answer."""
    return {"limits" if change.subject == "default_pos" else change.code for change in changes}


def _codes_text(findings: list[PolicyFinding]) -> str:
    return join_names(dict.fromkeys(finding.code for finding in findings))


def _describe(version: Version) -> str:
    return ", and ".join(change.description for change in version.changes)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
