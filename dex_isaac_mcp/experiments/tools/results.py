"""What the `exp_*` tools return. `RunAnalysis` and `AuditResult` are also stored in a goal's record."""

from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

SettingValue = bool | int | float | str | tuple[int | float | str, ...]
Verdict = Literal["validated", "falsified", "inconclusive", "interrupted"]
Lead = Literal["better", "worse"]
SearchState = Literal["running", "confirming", "done", "stopped", "interrupted"]
TrialState = Literal["running", "evaluated", "stopped_early", "failed"]
StepName = Literal[
    "propose", "run", "wait", "retry", "conclude", "retrospective", "answer", "ask_user", "summarise", "done", "stopped"
]
Role = Literal["goal", "guard", "expect"]
FindingCode = Literal[
    "idling_pays", "random_pays", "quitting_pays", "no_progress_found", "goal_too_easy", "not_audited"
]
BaselineName = Literal["idle", "random", "quit", "progress"]

_STATE = "`proposed`; `running: ` followed by the stage; or the verdict, once there is one."
_GOAL = "The task, criteria, guards and number of episodes, in words."
_LEAD = "For an inconclusive experiment, which way the evidence points. A lead is worth testing, not believing."
_CAVEATS = "Where the verdict, or the claim that it meets the goal, may not hold. Pass them on with the claim."
_SEEDS = "How many seeds each experiment trains at first."
_MAX_SEEDS = "How many seeds an experiment may train while its verdict is open."


@frozen
class NextStep:
    """The step of the loop that is due."""

    next: StepName = out("The step to take next.")
    how: str = out("How to take that step.")


@frozen
class Score:
    """One criterion, applied to an experiment's evaluation."""

    criterion: str
    role: Role = out("Whether this is one of the goal's criteria, one of its guards, or the proposal's `expect`.")
    value: float | None = out(
        "The mean of the metric, or the share of episodes that pass. Null if the metric was missing or not finite in "
        "any episode."
    )
    interval: tuple[float, float] | None = out("The 95% interval of the value, over the episodes and the seeds.")
    passes: bool = out("Whether the measured value of every seed passes.")
    sure: bool = out("Whether the seeds' own 95% intervals agree with `passes`. If not, more episodes could change it.")
    gap: float | None = out("How far the worst seed is from passing, in the units of `value`.", optional=True)
    by_seed: tuple[float, ...] | None = out("The value of each seed, if there are several.", optional=True)
    passing_seeds: int | None = out("How many of those pass.", optional=True)
    parent_by_seed: tuple[float, ...] | None = out(
        "The parent's seeds and controls, if there are several.", optional=True
    )
    change: float | None = out("The value minus the parent's value, over its seeds and controls.", optional=True)
    change_interval: tuple[float, float] | None = out("The 95% interval of the change.", optional=True)
    p_value: float | None = out(
        "The chance of so large a change from the luck of the seeds alone, with three or more a side.", optional=True
    )


@frozen
class SeedNoise:
    """How much the goal's first criterion differs between the seeds of its baseline."""

    deviation: float = out("The standard deviation between seeds, in the criterion's units.")
    detectable: float | None = out("The smallest change that the budget of seeds would show four times in five.")
    note: str = out("The same in words, with its limits.")


@frozen
class ConfirmedPolicy:
    """The policy that meets the goal."""

    run_name: str = out("The run whose last checkpoint it is, for train_play and policy_export.")
    weights: str | None = out("A digest of its weights.")
    episodes: int = out("How many fresh episodes confirmed it. They took no part in choosing it.")
    scores: list[Score] = out("Its scores on those episodes alone.")


@frozen
class RunAnalysis:
    """What a run's training log says about how it went."""

    run_name: str
    reward_shares: dict[str, float] | None = out(
        "Each reward term in the last tenth of training, divided by the sum of all the terms' magnitudes. A penalty is "
        "negative.",
        optional=True,
    )
    terminations: dict[str, float] | None = out("The share of episodes that ended in each way.", optional=True)
    trends: dict[str, str] | None = out("How the main logged values changed during training.", optional=True)
    interventions: tuple[str, ...] | None = out("The live changes that were made during training.", optional=True)


@frozen
class AuditFinding:
    """A flaw of the reward or the goal, or a reason why the audit could not tell."""

    code: FindingCode
    message: str


@frozen
class BaselineResult:
    """How one untrained policy did in an audit."""

    policy: BaselineName
    mean_return: float | None = out("The mean total reward of an episode.")
    mean_length: float | None = out("The mean length of an episode, in steps.")
    score: float | None = out("The mean of the goal's first metric other than return.")
    reward_terms: dict[str, float] | None = out("Each reward term's mean total in an episode.", optional=True)


@frozen
class AuditResult:
    """The result of a reward audit."""

    state: Literal["done", "running"] = out("`running` means that the audit has not ended: call again to wait for it.")
    findings: tuple[AuditFinding, ...] = out("Empty if the audit is done and found no way to game the reward.")
    policies: tuple[BaselineResult, ...] = out("How each test policy did.")


@frozen
class ExperimentSummary:
    """One line of the table of experiments."""

    id: str
    parent: str | None
    change: str = out("What it changed from its parent.")
    state: str = out(_STATE)
    score: float | None = out("Its value on the goal's first criterion.", optional=True)
    lead: Lead | None = out(_LEAD, optional=True)
    caveats: list[str] | None = out(_CAVEATS, optional=True)
    hypothesis: str | None = out("It is shown until the experiment is concluded.", optional=True)
    conclusion: str | None = out(optional=True)


@frozen
class ExperimentOutcome:
    """All that is known of how an experiment went."""

    id: str
    state: str = out(_STATE)
    verdict: Verdict | None = out(
        "Whether the change helped (validated), did harm or missed what was expected (falsified), cannot be judged on "
        "this evidence (inconclusive), or was not tested to the end (interrupted). Null until the experiment has ended."
    )
    why: str | None = out("The reason for the verdict.", optional=True)
    lead: Lead | None = out(_LEAD, optional=True)
    meets_goal: bool | None = out(
        "Whether one of its policies is confirmed to meet the goal as that is now. This is apart from the verdict: "
        "either can hold without the other.",
        optional=True,
    )
    policy: ConfirmedPolicy | None = out(optional=True)
    caveats: list[str] | None = out(_CAVEATS, optional=True)
    smoke: str | None = out("The decision after the smoke run. The reason for a No-Go is in `why`.", optional=True)
    scores: list[Score] | None = out("Its score on each criterion, guard and `expect`.", optional=True)
    runs: list[str] | None = out("The names of its runs, for the train_* and live_* tools.", optional=True)
    controls: list[str] | None = out("Further runs of its parent's settings, for this comparison.", optional=True)
    noise: SeedNoise | None = out("It is given for the baseline.", optional=True)
    undeclared: list[str] | None = out(
        "Differences from the parent that the proposal did not name, and that may explain the result.", optional=True
    )
    findings: list[AuditFinding] | None = out("What the audit of its reward found.", optional=True)
    analysis: RunAnalysis | None = out("How the training of its first seed, or its smoke run, went.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class ExperimentResult:
    """The result of exp_run and exp_conclude."""

    outcome: ExperimentOutcome = out(inline=True)
    next_step: NextStep = out(inline=True)


@frozen
class TrialSummary:
    """One trial of a search."""

    number: int = out("Counted from 0.")
    run_name: str | None
    settings: dict[str, SettingValue] = out("The values that it drew from the space.")
    scores: dict[str, float] = out("Its evaluation's value on each criterion and guard, from one seed.")
    passes: bool = out("Whether all of those pass. That does not yet meet the goal.")


@frozen
class SearchSummary:
    """Where a search stands."""

    id: str
    state: SearchState = out(
        "`confirming` means that the trials have ended, and the best is being trained on new seeds. exp_search "
        "continues one that is `interrupted` or `stopped`."
    )
    why: str = out("How far it has got, or what it found.")
    space: dict[str, str] = out("The values that it tries for each setting, in words.")
    trials: dict[str, int] = out("How many trials are `running`, `evaluated`, `stopped_early` and `failed`.")
    best: TrialSummary | None = out(
        "The best trial so far: of those nearest to passing the guards and other criteria, the best on the first."
    )
    winner: bool = out(
        "Whether new seeds bore out the best trial. Its experiment must be validated; or else look better than its "
        "parent, meet the goal, and pass it on average."
    )
    experiment: str | None = out("The experiment that trains the best trial's settings on new seeds.", optional=True)
    caveats: list[str] | None = out("Where the result may not hold.", optional=True)
    env_steps: int | None = out("The env steps of all the trials that have ended, where they are known.", optional=True)
    importances: dict[str, float] | None = out(
        "How much each setting told the good trials from the rest, as shares of 1. It is rough, and needs ten trials.",
        optional=True,
    )
    last_failure: str | None = out("Why the latest failed trial failed.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class SearchResult:
    """The result of exp_search."""

    search: SearchSummary = out(inline=True)
    next_step: NextStep = out(inline=True)


@frozen
class ProposalResult:
    """The result of exp_propose."""

    id: str = out("The new experiment's id, for exp_run.")
    parent: str | None = out("The experiment that it builds on and is compared with.")
    settings: dict[str, SettingValue] = out("All the settings that it will train with, inherited ones included.")
    next_step: NextStep = out(inline=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class GoalResult:
    """The result of exp_goal."""

    name: str
    revision: int = out("The goal's version, counted from 1.")
    goal: str = out(_GOAL)
    folder: str = out("The folder that holds the goal's record.")
    next_step: NextStep = out(inline=True)
    seeds: int | None = out(_SEEDS, optional=True)
    max_seeds: int | None = out(_MAX_SEEDS, optional=True)
    changed: list[str] | None = out("What this call changed from the previous revision.", optional=True)
    code: str | None = out("The folder of which each experiment gets a snapshot.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class GoalStatus:
    """The result of exp_status for one goal."""

    name: str
    goal: str = out(_GOAL)
    met: bool = out("Whether fresh episodes confirm that some experiment's policy meets the goal as it is now.")
    next_step: NextStep = out(inline=True)
    policy: ConfirmedPolicy | None = out(optional=True)
    caveats: list[str] | None = out("Where the claim that the goal is met may not hold.", optional=True)
    seeds: int | None = out(_SEEDS, optional=True)
    max_seeds: int | None = out(_MAX_SEEDS, optional=True)
    noise: SeedNoise | None = out(optional=True)
    settings: dict[str, SettingValue] | None = out("The settings that every experiment starts from.", optional=True)
    code: str | None = out("The folder of which each experiment gets a snapshot.", optional=True)
    eval_script: str | None = out(optional=True)
    goal_changes: list[str] | None = out("Each revision of the goal, with its reason.", optional=True)
    best: str | None = out("The best experiment so far, which is the default parent of a proposal.", optional=True)
    distance: list[Score] | None = out("The best experiment's scores against the goal as it is now.", optional=True)
    shortfall: str | None = out(
        "Why the best experiment does not meet the goal, although one of its policies passes.", optional=True
    )
    findings: tuple[AuditFinding, ...] | None = out(
        "What the last reward audit found. It is shown until an experiment has been run.", optional=True
    )
    last: ExperimentOutcome | None = out("The experiment that ended last, or else one that is running.", optional=True)
    experiments: list[ExperimentSummary] | None = out("The ten latest experiments.", optional=True)
    searches: list[SearchSummary] | None = out("The ten latest searches.", optional=True)
    unanswered: list[str] | None = out("The user's feedback that has no answer yet, oldest first.", optional=True)
    notes: list[str] | None = out("The three latest notes, after up to ten earlier ones of feedback.", optional=True)
    folder: str = out("The folder that holds the goal's record. Its iterations.md has every experiment in full.")


@frozen
class GoalList:
    """The result of exp_status with no goal."""

    goals: dict[str, str] = out("The next step of each goal, by the goal's name.")
    folder: str = out("The folder that holds the records of all goals.")


@frozen
class ReportResult:
    """The result of exp_report."""

    path: str = out("The HTML file.")
    met: bool = out("Whether the goal is met.")
    summary: str = out("Which experiment meets the goal, with any caveat, and how many there are in each state.")
