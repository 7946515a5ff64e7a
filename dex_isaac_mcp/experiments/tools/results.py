"""What the `exp_*` tools return."""

from typing import Literal

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import out

Value = bool | int | float | str | tuple[int | float | str, ...]
Verdict = Literal["validated", "falsified", "inconclusive", "interrupted"]
Step = Literal[
    "propose", "run", "wait", "retry", "conclude", "retrospective", "answer", "ask_user", "summarise", "done", "stopped"
]


@frozen
class Due:
    next: Step = out("The step that is due.")
    how: str


@frozen
class Score:
    criterion: str
    role: Literal["goal", "guard", "expect"]
    value: float | None = out("The mean, or the share of episodes. Null where it was not measured.")
    interval: tuple[float, float] | None = out("95%, over the episodes and any seeds.")
    passes: bool = out("By the value of every seed.")
    sure: bool = out("Whether each seed's own interval says the same.")
    gap: float | None = out("What the worst seed lacks.", optional=True)
    by_seed: tuple[float, ...] | None = out(optional=True)
    change: float | None = out("From the parent.", optional=True)
    change_interval: tuple[float, float] | None = out(optional=True)


@frozen
class Analysis:
    run_name: str
    reward_shares: dict[str, float] | None = out("Of the sum of the terms' sizes, with their signs.", optional=True)
    terminations: dict[str, float] | None = out(optional=True)
    trends: dict[str, str] | None = out(optional=True)
    interventions: tuple[str, ...] | None = out("Live changes.", optional=True)


@frozen
class Finding:
    code: Literal["idling_pays", "random_pays", "quitting_pays", "no_progress_found", "goal_too_easy", "not_audited"]
    message: str


@frozen
class Probe:
    policy: Literal["idle", "random", "quit", "progress"]
    mean_return: float | None
    mean_length: float | None
    score: float | None = out("The mean of the goal's first metric.")
    reward_terms: dict[str, float] | None = out(optional=True)


@frozen
class Audited:
    state: Literal["done", "running"]
    findings: tuple[Finding, ...]
    policies: tuple[Probe, ...]


@frozen
class Row:
    id: str
    parent: str | None
    change: str
    state: str = out("proposed; the stage that is running; or the verdict.")
    score: float | None = out("On the first criterion.", optional=True)
    hypothesis: str | None = out("Until it is concluded.", optional=True)
    conclusion: str | None = out(optional=True)


@frozen
class Outcome:
    id: str
    state: str = out("proposed; the stage that is running; or the verdict.")
    verdict: Verdict | None
    why: str | None = out(optional=True)
    meets_goal: bool | None = out(optional=True)
    smoke: str | None = out("Go or No-Go, and why.", optional=True)
    scores: list[Score] | None = out(optional=True)
    runs: list[str] | None = out("For the train_* and live_* tools.", optional=True)
    undeclared: list[str] | None = out("Differences from the parent that the proposal did not name.", optional=True)
    findings: list[Finding] | None = out("Of the reward audit.", optional=True)
    analysis: Analysis | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Ran:
    outcome: Outcome = out(inline=True)
    due: Due = out(inline=True)


@frozen
class Proposed:
    id: str
    parent: str | None
    settings: dict[str, Value] = out("All that it will train with.")
    due: Due = out(inline=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Fixed:
    name: str
    revision: int
    goal: str
    folder: str
    due: Due = out(inline=True)
    changed: list[str] | None = out("From the last revision.", optional=True)
    code: str | None = out("The folder that each run gets a snapshot of.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Status:
    name: str
    goal: str
    met: bool
    due: Due = out(inline=True)
    settings: dict[str, Value] | None = out(optional=True)
    code: str | None = out(optional=True)
    eval_script: str | None = out(optional=True)
    goal_changes: list[str] | None = out(optional=True)
    best: str | None = out("What a proposal builds on by default.", optional=True)
    distance: list[Score] | None = out("Of the best, from the goal as it is now.", optional=True)
    shortfall: str | None = out(
        "Why the best does not meet the goal, where its scores do not show that.", optional=True
    )
    findings: tuple[Finding, ...] | None = out("Of the last audit, before there is a run.", optional=True)
    last: Outcome | None = out("The run that ended last.", optional=True)
    experiments: list[Row] | None = out("The last ten.", optional=True)
    unanswered: list[str] | None = out("The user's feedback, oldest first.", optional=True)
    notes: list[str] | None = out("The last three, and before them the user's last feedback.", optional=True)
    folder: str = out("Its iterations.md has every proposal in full.")


@frozen
class Goals:
    goals: dict[str, str] = out("Each with the step that is due.")
    folder: str


@frozen
class Reported:
    path: str
    met: bool
    summary: str
