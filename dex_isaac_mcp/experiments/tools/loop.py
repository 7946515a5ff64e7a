"""The steps of the improvement loop, as tools. None takes a score or a verdict, because those are computed."""

from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.command import Command
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.results import (
    AuditResult,
    ExperimentResult,
    GoalList,
    GoalResult,
    GoalStatus,
    NextStep,
    ProposalResult,
    ReportResult,
    SettingValue,
)
from dex_isaac_mcp.limits import EVALUATION_SEED

StartMode = Literal["scratch", "fine_tune", "resume", "evaluate"]
NoteKind = Literal["feedback", "answer", "retrospective", "blocked", "summary", "stop", "resume"]

_COMPUTED = dict.fromkeys(
    ("verdict", "score", "metrics", "met"),
    "Verdicts and scores are computed from the evaluation. Give only `id` and `conclusion`.",
)


@frozen
class SetGoal(Command, tool="exp_goal", host=True, result=GoalResult, effect="write", shows="goal"):
    """Start improving a policy by stating a goal: a task, and criteria that its evaluation must pass.

    Call it again with the same name to revise the goal. What you leave out stays as it was, and every revision is
    recorded. Revising the task, the evaluation script, or an env.* or reward.* setting discards earlier evaluations as
    evidence. The result's `next` and `how` say what to do next.
    """

    name: str = arg("The name of a new goal, or of the goal to revise. Use letters, digits, _ . and -.", fewest=1)
    task: str | None = arg("The task to train, as train_start takes it. A new goal needs one.", None, fewest=1)
    criteria: tuple[Criterion, ...] | None = arg(
        "What the policy must achieve, as tests of train_eval's metrics. A new goal needs at least one. "
        '{"metric": "success", "op": ">=", "value": 0.8} tests the mean; add "share": 0.9 to ask instead that the '
        "comparison holds in 90% of the episodes.",
        None,
        most=limits.CRITERIA,
    )
    guards: tuple[Criterion, ...] | None = arg(
        "Further tests that must pass, in the same form as `criteria`. Use them to rule out unwanted ways of meeting "
        "the criteria, such as hopping instead of walking.",
        None,
        most=limits.CRITERIA,
    )
    episodes: int | None = arg(
        "The number of episodes on which each trained policy is evaluated. A new goal has 50 unless you give another.",
        None,
        low=2,
        high=limits.EPISODES,
    )
    settings: dict[str, SettingValue] | None = arg(
        "The settings that every experiment starts from. A key is an override such as agent.learning_rate, a --flag "
        "of your own script, smoke_iterations, or one of train_start's max_iterations, num_envs, robot, profile, "
        "engine, curriculum, runner, device and sbatch_args. An empty string removes a setting.",
        None,
    )
    code: str | None = arg(
        "The folder of your own code. Each experiment runs from a snapshot of it, and its edits are recorded. By "
        "default it is the repository of your training script, or of the module in a MODULE:ID task.",
        None,
    )
    eval_script: str | None = arg(
        "The path of your own evaluation script, as train_eval's `script` takes it. If its content changes later, "
        "nothing runs until you revise the goal.",
        None,
        is_path=True,
    )
    why: str | None = arg("Your reason for revising the goal, for the record.", None)
    seeds: int | None = arg(
        "How many seeds each experiment trains at first. A new goal has 3 unless you give another. With fewer than 3, "
        "a change can show a lead, but cannot be validated or falsified.",
        None,
        low=1,
        high=limits.SEEDS,
    )
    max_seeds: int | None = arg(
        "The budget: while a verdict is open, seeds are added to the experiment and to its parent, up to this many "
        "each. By default it is four times `seeds`, or with fewer than 3 seeds, no more than those.",
        None,
        low=1,
        high=limits.SEEDS,
    )


@frozen
class GoalCommand(Command):
    """The base of a command about one goal."""

    goal: str = arg("The name that the goal was given in exp_goal.", fewest=1)


@frozen
class AuditReward(GoalCommand, tool="exp_audit", host=True, result=AuditResult, effect="write"):
    """Check whether a goal's reward can be gamed, before you spend time on training.

    It compares the reward for doing nothing, acting at random and ending the episode early with the reward of a simple
    policy that makes progress, and answers with findings. It uses the settings of the best experiment so far, or else
    the goal's. It cannot audit your own training script or mjlab.
    """

    changes: dict[str, SettingValue] = arg(
        'Settings to try in this audit only, such as {"reward.joint_speed.weight": -0.1}.', {}
    )


@frozen
class Propose(GoalCommand, tool="exp_propose", host=True, result=ProposalResult, effect="write", shows="goal"):
    """Record a hypothesis, and the one change that tests it. Call this before you change any setting or code.

    It trains nothing, and answers with the experiment's `id`, for exp_run. A proposal with no changes is a baseline if
    it has no parent, and otherwise repeats its parent.
    """

    hypothesis: str = arg("What you think is keeping the policy from the goal.", fewest=1)
    prediction: str = arg("What you expect to see if the hypothesis is right, in words.", fewest=1)
    changes: dict[str, SettingValue] = arg(
        'The one setting to change from the parent\'s, such as {"agent.learning_rate": 0.001}; the keys are those of '
        'exp_goal\'s `settings`. To edit code instead, give {"code": "rewards.py"}, and make the edit before exp_run. '
        "Changing runner, device, sbatch_args or smoke_iterations does not count as the one change.",
        {},
    )
    parent: str | None = arg(
        'The id of the experiment whose settings this one inherits, and with which it is compared, or "none" to start '
        "from the goal's settings. By default it is the best experiment so far, or else the baseline.",
        None,
        fewest=1,
    )
    observation: str | None = arg("What you saw that led to the hypothesis. It is only recorded.", None)
    falsifier: str | None = arg(
        "What result would prove the hypothesis wrong, in words. It is only recorded: `expect` and `stop_if` are "
        "checked.",
        None,
    )
    risk: str | None = arg("What the change might make worse. It is only recorded.", None)
    expect: str | None = arg(
        'A criterion that the evaluation should pass, such as "success > 0.5". The experiment is validated only if it '
        "passes, and is falsified if it clearly fails.",
        None,
    )
    stop_if: str | None = arg(
        'A test of the training log that stops a hopeless experiment, such as "reward < 100 after 2000", with a tag '
        "and a step as train_metrics reports them. Once it has held for three points in a row in the runs of three "
        "seeds, the experiment is falsified.",
        None,
    )
    start: StartMode | None = arg(
        "What training starts from. `scratch`, the default, trains a new policy. `resume` and `fine_tune` continue "
        "from the last checkpoint of each of the parent's seeds, with its optimiser or with a fresh one. `evaluate` "
        "trains nothing, and evaluates the parent's policies on new episodes.",
        None,
    )
    why_several: str | None = arg(
        "Your reason for changing more than one setting at once. Without it, such a proposal is refused.", None
    )


@frozen
class ExperimentCommand(Command):
    """The base of a command about one experiment."""

    id: str = arg("The experiment's id from exp_propose, such as reach-002.", fewest=1)


@frozen
class RunExperiment(
    ExperimentCommand, tool="exp_run", host=True, result=ExperimentResult, effect="write", shows="goal"
):
    """Run a proposed experiment in the background, and get its computed verdict.

    A short smoke run comes first, with a Go or No-Go decision. On Go, each seed is trained and evaluated, and seeds
    are added while the verdict is open. A policy that passes the goal is then confirmed on fresh episodes. The call
    returns at once unless you give `wait`; call it again with `wait` to get the verdict. To retry an interrupted
    experiment, call it without `wait`.
    """

    wait: float = arg(
        "How long to wait for the experiment to end, in seconds. With 0, it returns at once.",
        0,
        low=0,
        high=limits.WAIT_SECONDS,
    )
    seeds: tuple[int, ...] = arg(
        "Exactly the seeds to train, in place of the goal's number of them, which count up from 42. None is then "
        "added. A retry keeps its seeds, and may add more.",
        (),
        low=0,
        high=EVALUATION_SEED - 1,
        most=limits.SEEDS,
    )
    despite: str | None = arg(
        "Your reason for overruling a No-Go, which starts the full run. This is allowed if the smoke run was worse "
        "than its parent's, failed a guard or lacked a metric, but not after a crash or a NaN.",
        None,
    )
    stop: bool | None = arg("If true, stop the experiment and its runs. Its verdict is then `interrupted`.", None)


@frozen
class Conclude(
    ExperimentCommand,
    tool="exp_conclude",
    host=True,
    result=ExperimentResult,
    effect="write",
    shows="goal",
    refused=_COMPUTED,
):
    """Close an experiment that has a verdict, by recording what you learnt from it.

    This cannot change the verdict, and cannot be undone. Concluding an interrupted experiment gives it up.
    """

    conclusion: str = arg(
        "What the experiment showed, in one line. It is refused if it claims that the goal is met when it is not.",
        fewest=1,
    )


@frozen
class AddNote(GoalCommand, tool="exp_note", host=True, result=NextStep, effect="write"):
    """Add the user's feedback, or a note of your own, to a goal's record. It answers with the next step."""

    kind: NoteKind = arg(
        "`feedback` records the user's words, and `answer` your reply to the oldest unanswered feedback. "
        "`retrospective` says why three experiments in a row failed their short trial run. `blocked` says what the "
        "user must decide before you can go on. `summary` says how the goal was met. `stop` ends all of the goal's "
        "jobs, and `resume` allows them again: use these two only when the user asks."
    )
    text: str = arg("The text of the note.", fewest=1)


@frozen
class GetGoalStatus(Command, tool="exp_status", host=True, result=GoalStatus | GoalList, effect="read", shows="goal"):
    """Show where a goal stands, and which step to take next. Call it first when you take up earlier work.

    It answers with whether the goal is met, how far the best experiment is from it, an analysis of the last
    experiment, the latest experiments and searches, and any unanswered feedback.
    """

    goal: str | None = arg(
        "The goal's name. Without it, all goals are listed, each with its next step.", None, fewest=1
    )


@frozen
class WriteReport(GoalCommand, tool="exp_report", host=True, result=ReportResult, effect="write", shows="file"):
    """Write one HTML page for the user, with each of a goal's experiments, its verdict, clip and learning curve.

    The page works offline and needs no other file. The result has its path.
    """
