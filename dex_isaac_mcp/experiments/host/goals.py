"""Handles exp_goal, which creates a goal or revises it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from dex_isaac_mcp.config.task_names import own_robot, split_task_file
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, WrongStateError, choices_hint, join_names, short_repr
from dex_isaac_mcp.experiments.host.record import journal, next_step, snapshot
from dex_isaac_mcp.experiments.host.record.goal_state import GoalState, is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signature
from dex_isaac_mcp.experiments.host.record.outcomes import describe_goal, revision_changes
from dex_isaac_mcp.experiments.host.record.records import DEFAULT_SEEDS, Goal, Revision
from dex_isaac_mcp.experiments.host.record.run_settings import CODE
from dex_isaac_mcp.experiments.host.workspace import Workspace, find_script, storable_settings
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.loop import SetGoal
from dex_isaac_mcp.experiments.tools.results import GoalResult
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.runs.provenance import git
from dex_isaac_mcp.train.host.submission import CheckedStart

_DEFAULT_EPISODES = 50


def set_goal(command: SetGoal, call: Call) -> GoalResult:
    """Create or revise a goal. Giving the same goal again changes nothing."""
    ledger = Ledger(call.settings, command.name)
    stored = ledger.goal() or Goal(())
    previous = stored.revisions[-1] if stored.revisions else None
    goal, warnings = _check_revision(_requested_revision(command, previous, ledger, call), ledger, call)
    changed = revision_changes(previous, goal) if previous else []
    with ledger.locked():
        current = ledger.goal() or Goal(())
        if current != stored and revision_changes(current.revisions[-1], goal):
            message = f"another caller changed the goal {ledger.name} during this call"
            raise WrongStateError(message, "Read the goal with exp_status, then try again.")
        if current == stored and (changed or not previous):
            ledger.set_goal(Goal((*stored.revisions, replace(goal, **signature()))))
    state = journal.refresh(ledger)

    warnings += _unreported_metrics_warnings(goal, state)
    if previous and not changed and command.why:
        warnings.append("The goal is the same as before, so `why` was not recorded.")
    if changed and not goal.why:
        warnings.append("The revision was recorded with no reason. Give `why` when you revise a goal.")
    if previous and state.experiments and not is_same_test(previous, goal):
        warnings.append(
            "The task, its env or the evaluation script has changed, so earlier evaluations no longer count towards "
            "the goal."
        )
    return GoalResult(
        name=ledger.name,
        revision=len(state.revisions),
        goal=describe_goal(goal),
        folder=str(ledger.folder),
        next_step=next_step.due(state),
        seeds=goal.first_seeds,
        max_seeds=goal.seed_budget,
        changed=changed,
        code=goal.code and ledger.resolved_path(goal.code),
        warnings=warnings,
    )


def check_metrics(
    criteria: Iterable[Criterion], goal: Revision, checked: CheckedStart | None, reported: Sequence[str] = ()
) -> None:
    """Refuse a criterion on a metric that does not exist, where the metrics are known.

    Args:
        reported: The metrics of earlier evaluations, which are used if the task does not list its own.
    """
    from_task = checked.episode_metrics if checked and not goal.eval_script else []
    known = from_task or list(reported)
    for criterion in criteria:
        if known and not find_metric(criterion.metric, known):
            message = f"an evaluation of {goal.task} has no metric {short_repr(criterion.metric)}"
            raise BadArgumentError(message, choices_hint(criterion.metric, known, "metrics", most=30))
        if find_metric(criterion.metric, ["success"]) and criterion.share is None and not 0 <= criterion.value <= 1:
            hint = "A success rate is from 0 to 1: write 80% as 0.8."
            raise BadArgumentError(f"the value in the criterion {criterion} is out of range", hint)


def _unreported_metrics_warnings(goal: Revision, state: GoalState) -> list[str]:
    reported = state.reported_metrics()
    asked = [criterion.metric for criterion in (*goal.criteria, *goal.guards)]
    missing = [metric for metric in asked if not find_metric(metric, reported)]
    if not (reported and missing):
        return []
    return [f"No evaluation so far has reported {join_names(missing)}. They report: {join_names(reported, 30)}."]


def _requested_revision(command: SetGoal, previous: Revision | None, ledger: Ledger, call: Call) -> Revision:
    """An argument or a setting that is not given stays as it was, and an empty string removes one."""
    inherited: dict[str, Any] = {"guards": (), "episodes": _DEFAULT_EPISODES, "settings": {}}
    if previous:
        inherited = vars(previous)
    given = {name: value for name, value in vars(command).items() if value is not None and name != "name"}
    settings = inherited["settings"] | storable_settings(ledger, command.settings or {})
    values = {**inherited, **given, **signature(), "why": command.why}
    values["settings"] = {key: value for key, value in settings.items() if value != ""}
    if missing := [name for name in ("task", "criteria") if not values.get(name)]:
        hint = 'A goal needs a task, and criteria such as [{"metric": "success", "op": ">=", "value": 0.8}].'
        raise BadArgumentError(f"the goal {ledger.name} has no {' and no '.join(missing)}", hint)
    values["seeds"] = values.get("seeds") or DEFAULT_SEEDS
    if command.max_seeds and command.max_seeds < values["seeds"]:
        hint = "Give a `max_seeds` of at least `seeds`, which is 3 by default."
        raise BadArgumentError(f"a budget of {command.max_seeds} seeds is less than the goal's `seeds`", hint)
    if CODE in settings:
        raise BadArgumentError("`code` cannot be one of a goal's settings", "Give the folder as the argument `code`.")

    if command.code:
        values["code"] = ledger.stored_path(Path(command.code).expanduser())
    elif command.code is None and not previous:
        folder = _default_code_folder(values["task"], call)
        values["code"] = folder and ledger.stored_path(folder)
    script = find_script(call, command.eval_script) if command.eval_script else None
    if script:
        values["eval_script"] = ledger.stored_path(script)
    for name in ("code", "eval_script"):
        values[name] = values.get(name) or None
    return Revision(**values)


def _check_revision(goal: Revision, ledger: Ledger, call: Call) -> tuple[Revision, list[str]]:
    """Check a revision. Give it back with the task's proper spelling and the script's fingerprint, and any warnings."""
    checked, warnings = Workspace(ledger, goal, call).dry_run(goal.settings)
    trainer = checked.trainer if checked else None
    script = goal.eval_script and ledger.resolved_path(goal.eval_script)
    if not script and (not trainer or trainer.uses_eval_script_setting):
        script = call.settings.train.eval_script
    script_file = find_script(call, script) if script else None
    if script and not script_file and not (checked and checked.environment.in_container):
        raise NotFoundError(f"the evaluation script {script} does not exist", "Give its full path as `eval_script`.")
    if not script and trainer and not trainer.can_evaluate:
        message = f"there is no built-in way to evaluate the checkpoints of {trainer.name}"
        raise BadArgumentError(message, "Give your own evaluation script as `eval_script`.")
    if not script and trainer and trainer.is_users_script:
        warnings.append(
            "The goal has no `eval_script`, so your script's checkpoints can be evaluated only if Isaac Lab's `play` "
            "can load them."
        )
    if checked and checked.setup.robot and "robot" not in goal.settings and not _names_its_robot(goal.task):
        warnings.append(
            "The goal's settings name no `robot`, so each run takes whichever robot is loaded when it starts. Now that "
            f"would be: {checked.setup.robot.origin}."
        )
    if checked and not goal.code and checked.has_user_code:
        warnings.append("If you will edit the task's code, give its folder as `code`. Otherwise no edit is recorded.")
    goal = replace(
        goal,
        task=checked.request.task if checked else goal.task,
        eval_script=ledger.stored_path(script_file) if script_file else script,
        eval_digest=snapshot.fingerprint(script_file) if script_file else None,
    )
    check_metrics((*goal.criteria, *goal.guards), goal, checked)
    return goal, warnings


def _names_its_robot(task: str) -> bool:
    return bool(split_task_file(task) and own_robot(task))


def _default_code_folder(task: str, call: Call) -> Path | None:
    """The repository, or else the folder, of the module that registers the task or of the user's own script."""
    train = call.settings.train
    folder = _folder_of_task_module(task, train.path.split(":") if train.path else [])
    if not folder:
        script = find_script(call, train.script) if train.script else None
        if not script:
            return None
        folder = script.parent
    folder = Path(git(folder, "rev-parse", "--show-toplevel").decode(errors="replace").strip() or folder)
    is_too_broad = len(folder.parts) <= 2 or folder == Path.home()
    return None if is_too_broad else folder


def _folder_of_task_module(task: str, search_path: list[str]) -> Path | None:
    """The folder of a task's file, or of the top-level module or package of MODULE:ID unless that is installed."""
    if file_task := split_task_file(task):
        return file_task[0].expanduser().absolute().parent
    module = task.rpartition(":")[0].partition(".")[0]
    if not module:
        return None
    spec = PathFinder.find_spec(module, search_path) or PathFinder.find_spec(module)
    if not (spec and spec.origin) or {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
        return None
    is_package = spec.submodule_search_locations is not None
    return Path(spec.origin).parents[1 if is_package else 0]
