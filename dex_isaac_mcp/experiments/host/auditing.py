"""Handles exp_audit: a job plays untrained policies, and their episodes show whether the reward can be gamed.

The findings are stored, and reused for as long as the goal, the overrides, the robot and the code are the same.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.core.stats import mean
from dex_isaac_mcp.errors import JobFailedError, join_names
from dex_isaac_mcp.experiments.host.record import scores
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, digest_of, signature
from dex_isaac_mcp.experiments.host.record.records import Revision, StoredAudit
from dex_isaac_mcp.experiments.host.record.run_settings import RunSettings
from dex_isaac_mcp.experiments.host.workspace import Workspace, storable_settings
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.loop import AuditReward
from dex_isaac_mcp.experiments.tools.results import AuditFinding, AuditResult, BaselineName, BaselineResult, FindingCode
from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.runners.base import read_record
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.runners.context import Context
from dex_isaac_mcp.train.host.runs import output
from dex_isaac_mcp.train.host.runs.episodes import Episode
from dex_isaac_mcp.train.host.service import Runs

_RESULT_FILE = "played.json"
_FETCHED_FILE = "fetched.json"  # Marks a job whose result has been taken, so that the next audit starts a new job.
_SECONDS_TO_WAIT = 600
_REWARD_PREFIX = "reward/"
_RETURN = Criterion(metric="return", op=">=", value=0)


class _LazyBehaviour(NamedTuple):
    code: FindingCode
    words: str


_LAZY_POLICIES: dict[BaselineName, _LazyBehaviour] = {
    "idle": _LazyBehaviour("idling_pays", "Doing nothing"),
    "random": _LazyBehaviour("random_pays", "Acting at random"),
    "quit": _LazyBehaviour("quitting_pays", "Ending the episode early"),
}


def audit(command: AuditReward, call: Call) -> AuditResult:
    """Audit the settings that a new proposal would have, with the code as it is now."""
    ledger = Ledger.find(call.settings, command.goal)
    state = GoalState(ledger)
    workspace = Workspace(ledger, state.goal, call)
    settings = state.settings_from(state.standing.best, storable_settings(ledger, command.changes))
    code_digest = digest_of(workspace.manifest()) if workspace.folder else None
    return run_audit(ledger, state.goal, workspace, settings, code_digest, _SECONDS_TO_WAIT)


def run_audit(
    ledger: Ledger, goal: Revision, workspace: Workspace, settings: RunSettings, code_digest: str | None, timeout: float
) -> AuditResult:
    """Give the stored audit of these settings and this code; or else start its job, or join it, and wait.

    Args:
        timeout: In seconds. After that the job goes on, and the result's state is `running`.
    """
    runs = workspace.runs
    checked = runs.check(workspace.start_request(settings))
    if not checked.can_audit:
        return _not_audited("Only built-in tasks, Gymnasium ids and Isaac Lab's own scripts can be audited.")
    overrides = [argument for argument in checked.request.extra_args if not argument.startswith("agent.")]
    robot = checked.robot_config
    if robot:
        robot = {**robot, "usd": Path(robot["usd"]).name}
    key = digest_of([goal.task, dump([goal.criteria, goal.guards]), sorted(overrides), robot, code_digest])[:10]
    is_reusable = code_digest or not checked.has_user_code  # Code with no snapshot may have changed unnoticed.
    stored = ledger.audit(key) if is_reusable else None
    if stored:
        return stored

    context = Context(workspace.call, timeout)
    attempt = 1
    while (_jobs_folder(ledger) / f"{key}-{attempt}" / _FETCHED_FILE).exists():
        attempt += 1
    folder = _jobs_folder(ledger) / f"{key}-{attempt}"
    log = folder / supervisor.LOG
    measure = _progress_measure(goal)
    runs.start_audit(checked, folder / _RESULT_FILE, measure.metric, lower_is_better=measure.sign < 0)
    while (job := runs.side_job_status(folder)).is_alive:
        if job.hung or job.has_stalled:
            runs.stop_side_job(folder, job)
        elif not context.pause(job.reason or output.tail(log, 1), checked.environment.runner_name):
            return AuditResult("running", (), ())
    supervisor.write_json(folder / _FETCHED_FILE)

    played = read_record(folder, _RESULT_FILE)
    if not played:
        if job.state == "stopped":
            raise JobFailedError("the audit was stopped", "Call exp_audit to start it again.", output.tail(log, 15))
        message = f"the audit ended with no result. {job.reason or ''}"
        raise JobFailedError(
            message, f"The end of its output is below, and all of it is in {log}.", output.tail(log, 15)
        )
    result = judge_reward(goal, played["episodes"], played["method"])
    ledger.save_audit(key, StoredAudit(**signature(), overrides=tuple(overrides), audit=result))
    return result


def stop_audits(ledger: Ledger, runs: Runs) -> None:
    """Stop every audit job of a goal that is still running."""
    for folder in _jobs_folder(ledger).glob("[!.]*"):
        if (folder / _FETCHED_FILE).exists():
            continue
        job = runs.side_job_status(folder)
        if job.is_alive:
            runs.stop_side_job(folder, job)
            supervisor.write_json(folder / _FETCHED_FILE)


def judge_reward(goal: Revision, played: Mapping[str, list[list[Episode]]], method: str) -> AuditResult:
    """Find the flaws of a reward in the episodes of untrained policies.

    The reference is the best-paid `progress` policy of those that clearly beat every lazy policy on the goal's metric.
    A lazy policy "pays" if its mean return is at least the reference's.

    Args:
        played: For each kind of policy, the episodes of each policy of that kind. Only `progress` has several.
        method: "controller" if the `progress` policies are the task's own controller, and otherwise "search".
    """
    measure = _progress_measure(goal)
    lazy = {name: played[name][0] for name in _LAZY_POLICIES if name in played}
    reported = lazy["idle"][0]
    if not find_metric(measure.metric, reported):
        return _not_audited(
            f"The audit's episodes do not report {measure.metric!r}, so progress could not be measured. They report: "
            f"{join_names(reported, 30)}."
        )

    findings = []
    for name, episodes in lazy.items():
        if all(scores.score(criterion, "goal", [episodes]).passes for criterion in (*goal.criteria, *goal.guards)):
            message = f"{_LAZY_POLICIES[name].words} already meets the goal. Make the criteria harder, or add a guard."
            findings.append(AuditFinding("goal_too_easy", message))

    progressing = [
        episodes for episodes in played["progress"] if all(_beats(measure, episodes, other) for other in lazy.values())
    ]
    reference = max(progressing, key=_mean_return, default=None)
    source = "the task's controller" if method == "controller" else "a short policy search"
    policies = [_baseline_result(name, episodes, measure) for name, episodes in lazy.items()]
    if not reference:
        message = (
            f"The audit cannot tell whether the reward favours progress: on {measure.metric}, {source} did not clearly "
            "beat all the policies that make no effort."
        )
        findings.append(AuditFinding("no_progress_found", message))
        return AuditResult("done", tuple(findings), tuple(policies))

    if find_metric(measure.metric, ["return"]):
        message = (
            "The goal's only measure is the return, so the audit cannot tell whether the reward can be gamed. Add a "
            "criterion on what the policy should achieve."
        )
        findings.append(AuditFinding("not_audited", message))
    for name, episodes in lazy.items():
        if _mean_return(episodes) >= _mean_return(reference):
            findings.append(_pays_finding(_LAZY_POLICIES[name], episodes, reference, source))
    policies.append(_baseline_result("progress", reference, measure))
    return AuditResult("done", tuple(findings), tuple(policies))


def _jobs_folder(ledger: Ledger) -> Path:
    return ledger.settings.logs / ".experiments" / f"{ledger.name}-audits"


def _progress_measure(goal: Revision) -> Criterion:
    """Progress is the mean of the first criterion's metric. The return is used only if there is no other."""
    others = [criterion for criterion in goal.criteria if not find_metric(criterion.metric, ["return"])]
    return replace(others[0] if others else goal.criteria[0], share=None)


def _not_audited(reason: str) -> AuditResult:
    return AuditResult("done", (AuditFinding("not_audited", f"The reward was not audited. {reason}"),), ())


def _pays_finding(lazy: _LazyBehaviour, episodes: list[Episode], reference: list[Episode], source: str) -> AuditFinding:
    sentences = [
        f"{lazy.words} earns {_mean_return(episodes):.3g} per episode, while making progress "
        f"with {source} earns at best {_mean_return(reference):.3g}."
    ]
    if _beats(_RETURN, episodes, reference):
        sentences.append("So training may learn to game the reward.")
    else:
        sentences.append("That difference is within the noise, but the reward does not clearly favour progress.")
    reference_terms = _reward_terms(reference)
    leads = {
        term: value - reference_terms[term]
        for term, value in _reward_terms(episodes).items()
        if term in reference_terms
    }
    if leads and max(leads.values()) > 0:
        term = max(leads, key=leads.__getitem__)
        sentences.append(f"The term {term} favours {lazy.words.lower()} most, by {leads[term]:.3g} per episode.")
    return AuditFinding(lazy.code, " ".join(sentences))


def _beats(measure: Criterion, first: list[Episode], second: list[Episode]) -> bool:
    """Whether the 95% interval of the difference shows the first episodes to be better."""
    return scores.improvement(measure, scores.score(measure, "goal", [first], [second])).least > 0


def _mean_of(episodes: list[Episode], key: str | None) -> float | None:
    """None if any episode lacks a finite value."""
    values = [episode.get(key or "", math.nan) for episode in episodes]
    return significant(mean(values), scores.DIGITS) if all(map(math.isfinite, values)) else None


def _mean_return(episodes: list[Episode]) -> float:
    mean_return = _mean_of(episodes, "return")
    return -math.inf if mean_return is None else mean_return


def _reward_terms(episodes: list[Episode]) -> dict[str, float]:
    means = {key: _mean_of(episodes, key) for key in episodes[0] if key.startswith(_REWARD_PREFIX)}
    return {key.removeprefix(_REWARD_PREFIX): value for key, value in means.items() if value is not None}


def _baseline_result(name: BaselineName, episodes: list[Episode], measure: Criterion) -> BaselineResult:
    return BaselineResult(
        policy=name,
        mean_return=_mean_of(episodes, "return"),
        mean_length=_mean_of(episodes, "length"),
        score=_mean_of(episodes, find_metric(measure.metric, episodes[0])),
        reward_terms=_reward_terms(episodes),
    )
