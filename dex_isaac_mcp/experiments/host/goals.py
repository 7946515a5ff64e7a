"""exp_goal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.errors import BadArgumentError, NotFoundError, WrongStateError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.experiments.host.record import journal, next_step, snapshot
from dex_isaac_mcp.experiments.host.record.changes import CODE
from dex_isaac_mcp.experiments.host.record.differences import revised
from dex_isaac_mcp.experiments.host.record.goal_state import is_same_test
from dex_isaac_mcp.experiments.host.record.ledger import Ledger, signed
from dex_isaac_mcp.experiments.host.record.outcomes import goal_in_words
from dex_isaac_mcp.experiments.host.record.records import Goal, Revision
from dex_isaac_mcp.experiments.host.workspace import Workspace, has_users_code, portable, script_file
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.loop import SetGoal
from dex_isaac_mcp.experiments.tools.results import Fixed
from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.runs.provenance import git
from dex_isaac_mcp.train.host.start import Checked

_EPISODES = 50


def set_goal(command: SetGoal, call: Call) -> Fixed:
    """The same goal again changes nothing."""
    ledger = Ledger(call.settings, command.name)
    seen = ledger.goal() or Goal(())
    last = seen.revisions[-1] if seen.revisions else None
    goal, warnings = _checked(_asked(command, last, ledger, call), ledger, call)
    changed = revised(last, goal) if last else []
    with ledger.locked():
        if (now := ledger.goal() or Goal(())) != seen and revised(now.revisions[-1], goal):
            raise WrongStateError(f"the goal {ledger.name} was changed meanwhile", "Read exp_status, then try again.")
        if now == seen and (changed or not last):
            ledger.set_goal(Goal((*seen.revisions, replace(goal, **signed()))))
    board = journal.refresh(ledger)
    seen_metrics = board.metrics()
    if unseen := [each.metric for each in (*goal.criteria, *goal.guards) if not find_metric(each.metric, seen_metrics)]:
        warnings += [
            f"No evaluation has given {join_names(unseen)}. They give: {join_names(seen_metrics, 30)}."
        ] * bool(seen_metrics)
    if last and not changed and command.why:
        warnings.append("Nothing has changed, so `why` is not recorded.")
    if changed and not goal.why:
        warnings.append("The change is on record with no reason. Give `why` when you revise a goal.")
    if last and board.experiments and not is_same_test(last, goal):
        warnings.append("The test itself has changed, so earlier evaluations no longer count towards the goal.")
    return Fixed(
        ledger.name,
        len(board.revisions),
        goal_in_words(goal),
        str(ledger.folder),
        next_step.due(board),
        changed=changed,
        code=goal.code and ledger.located(goal.code),
        warnings=warnings,
    )


def check_metrics(
    criteria: Iterable[Criterion], goal: Revision, checked: Checked | None, seen: Sequence[str] = ()
) -> None:
    """Where the metrics are known: from the task, or as `seen` in evaluations."""
    known = checked.built_in.metrics if checked and not goal.eval_script else []
    known = known or list(seen)
    for criterion in criteria:
        if known and not find_metric(criterion.metric, known):
            hint = f"{did_you_mean(criterion.metric, known)}It has: {join_names(known, 30)}."
            raise BadArgumentError(f"an evaluation of {goal.task} has no metric {short_repr(criterion.metric)}", hint)
        if find_metric(criterion.metric, ["success"]) and criterion.share is None and not 0 <= criterion.value <= 1:
            raise BadArgumentError(f"the criterion is {criterion}", "A rate is from 0 to 1: write 80% as 0.8.")


def _asked(command: SetGoal, last: Revision | None, ledger: Ledger, call: Call) -> Revision:
    """What is not given stays as it was; so does each setting. An empty text takes one away."""
    values: dict[str, Any] = vars(last) if last else {"guards": (), "episodes": _EPISODES, "settings": {}}
    given = {name: value for name, value in vars(command).items() if value is not None and name != "name"}
    settings = values["settings"] | portable(ledger, command.settings or {})
    values = {**values, **given, **signed(), "why": command.why}
    values["settings"] = {key: value for key, value in settings.items() if value != ""}
    if missing := [name for name in ("task", "criteria") if not values.get(name)]:
        hint = 'A goal needs a task, and criteria such as [{"metric": "success", "op": ">=", "value": 0.8}].'
        raise BadArgumentError(f"the goal {ledger.name} has no {' and no '.join(missing)}", hint)
    if CODE in settings:
        raise BadArgumentError("code is no setting of a goal", "Give the folder as the argument `code`.")
    if command.code or (command.code is None and not last):
        folder = Path(command.code).expanduser() if command.code else _usual_code(values["task"], call)
        values["code"] = folder and ledger.portable(folder)
    if command.eval_script and (script := script_file(call, command.eval_script)):
        values["eval_script"] = ledger.portable(script)
    values |= {name: values.get(name) or None for name in ("code", "eval_script")}
    return Revision(**values)


def _checked(goal: Revision, ledger: Ledger, call: Call) -> tuple[Revision, list[str]]:
    """With the task's own spelling, and the evaluation script pinned."""
    checked, warnings = Workspace(ledger, goal, call).rehearse(goal.settings)
    profile, script = checked and checked.choice.profile, goal.eval_script and ledger.located(goal.eval_script)
    script = script or (call.settings.train.eval_script if profile != "builtin" else None)
    file = script_file(call, script) if script else None
    if script and not file and not (checked and checked.site.in_container):
        raise NotFoundError(f"the evaluation script {script} does not exist", "Give its full path as eval_script.")
    if not script and profile == "mjlab":
        raise BadArgumentError("a checkpoint of mjlab cannot be evaluated from here", "Give your own eval_script.")
    if not script and profile == "script":
        warnings.append("With no eval_script, only a checkpoint that Isaac Lab's `play` loads can be evaluated.")
    if checked and checked.built_in.robot and "robot" not in goal.settings:
        warnings.append(
            f"No robot is set, so each run takes the one that is loaded. Now: {checked.built_in.robot.origin}."
        )
    if checked and not goal.code and has_users_code(checked):
        warnings.append("If you will edit the task's code, give its folder as `code`: otherwise no edit is recorded.")
    goal = replace(goal, task=checked.request.task if checked else goal.task)
    goal = replace(
        goal,
        eval_script=ledger.portable(file) if file else script,
        eval_digest=snapshot.fingerprint(file) if file else None,
    )
    check_metrics((*goal.criteria, *goal.guards), goal, checked)
    return goal, warnings


def _usual_code(task: str, call: Call) -> Path | None:
    """The repository, or else the folder, of the user's own script or of the module that registers the task."""
    train, module = call.settings.train, task.rpartition(":")[0].partition(".")[0]
    spec = module and (
        PathFinder.find_spec(module, train.path.split(":") if train.path else []) or PathFinder.find_spec(module)
    )
    if spec and spec.origin and not {"site-packages", "dist-packages"} & set(Path(spec.origin).parts):
        folder = Path(spec.origin).parents[spec.submodule_search_locations is not None]
    elif train.script and (script := script_file(call, train.script)):
        folder = script.parent
    else:
        return None
    folder = Path(git(folder, "rev-parse", "--show-toplevel").decode(errors="replace").strip() or folder)
    return folder if len(folder.parts) > 2 and folder != Path.home() else None
