"""Answers the requests in a session's mailbox."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dex_isaac_mcp.config.curriculum import TERRAIN, read_plan
from dex_isaac_mcp.config.knob_values import Value
from dex_isaac_mcp.core.metric_names import find_metric
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import (
    BadArgumentError,
    BadRequestError,
    NotFoundError,
    TimedOutError,
    UnsupportedError,
    WorkbenchError,
    WrongStateError,
    did_you_mean,
    join_names,
    short_repr,
    to_workbench_error,
)
from dex_isaac_mcp.live import checkpoints, guard
from dex_isaac_mcp.live.changes import Cause
from dex_isaac_mcp.live.learners.base import digest
from dex_isaac_mcp.live.meter import LENGTH, RETURN
from dex_isaac_mcp.live.recording_queue import PendingRecording, reel_name
from dex_isaac_mcp.live.recordings import Filming, Tracing, pick_env
from dex_isaac_mcp.live.session import Session
from dex_isaac_mcp.live.tools.base import MailboxCommand
from dex_isaac_mcp.live.tools.steering import (
    AddReward,
    Changed,
    Checkpoint,
    Checkpoints,
    Control,
    Controlled,
    Curriculum,
    Ladder,
    Set,
)
from dex_isaac_mcp.live.tools.watching import Diagnose, Look
from dex_isaac_mcp.live.writer import PendingRequest, say
from dex_isaac_mcp.protocol import mailbox


@dataclass(frozen=True)
class RequestContext:
    session: Session
    letter: PendingRequest
    cause: Cause

    def answer(self, result: Any) -> None:
        self.session.course.scribe.reply(self.letter.name, {"ok": True, "result": dump(result)})

    def refuse(self, error: WorkbenchError) -> None:
        self.session.course.scribe.reply(self.letter.name, {"ok": False, **error.to_json()})

    def enclosed(self, key: str) -> Any:
        """The sender's files may not be on this machine, so their content comes with the request."""
        if key not in self.letter.request:
            raise BadRequestError(f"the request has no `{key}`", "Put the file's content there.")
        return self.letter.request[key]


def serve(session: Session, looks_only: bool) -> None:
    """A request is taken at the very moment at which it is carried out. Until then its sender can withdraw it."""
    course = session.course
    for letter in course.scribe.letters:
        with suppress(WorkbenchError):
            if session.is_stopping or _must_wait(session, _command(letter), looks_only):
                continue
        if (request := mailbox.take(course.scribe.folder, letter.name)) is None:
            continue
        errand = RequestContext(session, letter._replace(request=request), Cause(str(request.get("by") or "someone")))
        try:
            command = _command(errand.letter)
            errand = replace(errand, cause=errand.cause._replace(why=getattr(command, "why", None)))
            if time.monotonic() > letter.posted + command.timeout:
                raise TimedOutError("the request timed out before the run saw it", "It was not applied.")
            if session.is_shared and not isinstance(command, Look | Diagnose):
                raise UnsupportedError("a distributed run can only be watched", "Its other processes would differ.")
            result = _HANDLERS[type(command)](errand, command)
        except Exception as error:
            course.record("refused", f"{request.get('tool')}: {to_workbench_error(error).message}", errand.cause)
            errand.refuse(to_workbench_error(error))
        else:
            session.publish()
            if result is not None:
                errand.answer(result)


def _command(letter: PendingRequest) -> MailboxCommand:
    tool, args = letter.request.get("tool"), letter.request.get("args", {})
    if not (isinstance(tool, str) and isinstance(args, dict)):
        raise BadRequestError("that is no request", 'Write it as {"tool": "live_set", "args": {...}}.')
    if letter.request.get("version", 1) != mailbox.FORMAT_VERSION:
        raise BadRequestError("the request is in a later format than this run reads", "Steer it with its own release.")
    declarations = {str(command.spec.tool): command for command in _HANDLERS}
    if tool not in declarations:
        hint = f"A run answers these: {join_names(declarations)}. The other live_* tools only read its files."
        raise BadRequestError(f"unknown tool {short_repr(tool)} in a request to a run", hint)
    return declarations[tool].from_json(args)


def _must_wait(session: Session, command: MailboxCommand, looks_only: bool) -> bool:
    """A guard first needs to see how its metric scatters under the present settings."""
    if looks_only:
        return not isinstance(command, Look | Diagnose)
    if not (isinstance(command, Set) and command.guard) or session.state == "paused":
        return False
    course = session.course
    metric = course.meter.named(command.guard.removeprefix(guard.LOWER_IS_BETTER))
    may_come = (
        metric in course.meter.recent
        or bool(find_metric(metric, (RETURN, LENGTH)))
        or course.iteration < guard.BASELINE
    )
    return may_come and len(guard.baseline(course, metric)) < guard.BASELINE


def _require_no_guard(session: Session) -> None:
    if session.watch and session.watch.is_on:
        message = f"a guarded change is being watched until iteration {session.watch.report.until}"
        raise WrongStateError(message, "Wait for its verdict: a second change would blur it.")


def _set(errand: RequestContext, command: Set) -> Changed:
    session, course = errand.session, errand.session.course
    _require_no_guard(session)
    resets = [each for name in command.reset for each in (course.panel.changed if name == "*" else [name])]
    if both := set(command.reset).intersection(command.knobs):
        raise BadArgumentError(f"{join_names(both)} is both set and reset", "Give it once.")
    values: dict[str, Value | None] = course.panel.checked({**dict.fromkeys(resets), **command.knobs})
    if not values:
        return Changed(course.iteration, [], warnings=["No knob had been changed."])
    watch, warnings = _watch(session, command, list(values)) if command.guard else None, []
    changes = course.set(values, errand.cause)
    if watch:
        session.watch = watch
        if command.iterations < guard.FEWEST_ITERATIONS:
            warnings.append(
                f"A guard of under {guard.FEWEST_ITERATIONS} iterations can roll a change back, but never confirm it."
            )
        if watch.is_moved_by_definition:
            warnings.append(
                "The guarded metric is itself a reward, so this change moves it even if the robot does the same. "
                "A success rate or mean_length would judge the behaviour."
            )
        warnings += ["No runner is attached, so a rollback restores the knobs alone."] * (not course.learner)
    return Changed(course.iteration, changes, guard=watch.report if watch else None, warnings=warnings)


def _watch(session: Session, command: Set, knobs: list[str]) -> guard.Watch:
    course, wanted = session.course, str(command.guard).removeprefix(guard.LOWER_IS_BETTER)
    if not (metric := find_metric(wanted, known := course.meter.recent)):
        hint = f"{did_you_mean(wanted, known)}It has: {join_names(known)}. One of episodes comes once an episode has ended."
        raise NotFoundError(f"the run has not logged {short_repr(wanted)}", hint)
    if len(guard.baseline(course, metric)) < guard.BASELINE:
        message = f"a guard needs {guard.BASELINE} values of {metric} from after the last change"
        raise WrongStateError(message, "Resume the run first.")
    return guard.Watch(course, str(command.guard).removesuffix(wanted) + metric, command.iterations, knobs)


def _add_reward(errand: RequestContext, command: AddReward) -> Changed:
    _require_no_guard(errand.session)
    course = errand.session.course
    changes = course.add_reward(command.function, str(errand.enclosed("source")), command.weight, errand.cause)
    return Changed(course.iteration, changes)


def _curriculum(errand: RequestContext, command: Curriculum) -> Ladder:
    session, changes = errand.session, None
    if command.action in ("load", "goto", "advance"):
        _require_no_guard(session)
    if command.action == "load":
        is_ladder = str(command.stage).casefold() == TERRAIN
        session.load_plan(None if is_ladder else read_plan(dict(errand.enclosed("plan"))), errand.cause)
    if not (climb := session.climb):
        raise WrongStateError("the run has no curriculum", "Give it one with the action load.")
    if command.action == "advance":
        changes = climb.advance(errand.cause)
    elif command.action == "goto":
        changes = climb.enter(climb.find(str(command.stage)), errand.cause)
    elif command.action in ("auto", "manual"):
        climb.automatic = command.action == "auto"
        session.course.record(
            "curriculum", f"promotion is {'automatic' if climb.automatic else 'manual'}", errand.cause
        )
    return climb.report(changes)


def _checkpoint(errand: RequestContext, command: Checkpoint) -> Checkpoints:
    course = errand.session.course
    if command.action == "list":
        raise BadRequestError("the list is not the run's to give", f"It is in the folder {mailbox.CHECKPOINTS}.")
    if command.action == "save":
        saved = checkpoints.save(course, command.name)
        course.record("checkpoint", saved.name, errand.cause)
        return Checkpoints([saved])
    moment, saved = checkpoints.load(course, command.name)
    calls = [step["command"] for step in course.kept if "command" in step and step not in moment.kept]
    changes = course.go_back(moment, errand.cause, f"{saved.name}, of iteration {moment.iteration}")
    errand.session.rewound("cancelled", f"The run was rolled back to {saved.name}.")
    warnings = [f"What these commands did is not undone: {join_names(dict.fromkeys(calls))}."] * bool(calls)
    read_back = digest(checkpoints.learner_of(course).snapshot())
    return Checkpoints([replace(saved, weights=read_back)], changes=changes, warnings=warnings)


def _control(errand: RequestContext, command: Control) -> Controlled:
    session, course, returned = errand.session, errand.session.course, None
    if command.action == "stop":
        return _stop(errand)
    if command.action == "call":
        _require_no_guard(session)
        returned = course.call(str(command.name), command.args, errand.cause).removeprefix("null") or None
    elif command.action == "resume":
        session.resume(errand.cause)
    else:
        session.state, session.paused_at = "paused", time.monotonic()
        course.record("pause", "", errand.cause)
        course.publish()  # A scheduler may have moved a knob since they were last written, and no later write comes.
    return Controlled(course.iteration, "paused" if session.state == "paused" else "running", returned=returned)


def _stop(errand: RequestContext) -> Controlled:
    """Where the checkpoint cannot be saved, the run is not stopped."""
    session, course, path = errand.session, errand.session.course, None
    if course.learner:
        try:
            path = course.learner.save(None)
        except Exception as error:
            raise checkpoints.unsaved(error) from None
        path = path or course.scribe.folder / mailbox.CHECKPOINTS / checkpoints.save(course, None).file
    session.is_stopping = True
    course.record("stop", f"with the checkpoint {path.name}" if path else "", errand.cause)
    say(f"Stopped by {errand.cause.by}" + f", after saving {path}" * bool(path))
    warnings = ["No runner is attached, so no checkpoint was saved."] * (not path)
    return Controlled(course.iteration, "stopped", checkpoint=str(path.absolute()) if path else None, warnings=warnings)


def _record(errand: RequestContext, command: Look | Diagnose) -> dict[str, Any] | None:
    """The answer comes once the file is written. The host draws or diagnoses it."""
    session, course = errand.session, errand.session.course
    if isinstance(command, Look) and command.every is not None:
        if command.every and "pictures" in course.env.absent:
            raise course.env.lacks("pictures")
        if str(command.env).casefold() not in ("worst", "best"):
            pick_env(course, command.env)
        session.studio.schedule = command if command.every else None
        course.record("clips", f"every {command.every} iterations" if command.every else "off", errand.cause)
        return {"iteration": course.iteration}
    if command.seconds and session.state == "paused":
        raise WrongStateError("the run is paused, so nothing moves", "Resume it. A picture needs no steps.")
    index, picked = pick_env(course, command.env)
    is_look = isinstance(command, Look)
    name = reel_name() if is_look else f"trace-{course.iteration}-{mailbox.new_id()[-6:]}.npz"
    facts = {"iteration": course.iteration, "env": index, "picked": picked, "file": name}
    recording = (Filming if is_look else Tracing)(course, index, command.seconds)
    deadline = errand.letter.posted + command.timeout
    take = PendingRecording(
        recording, name, deadline, lambda error: errand.refuse(error) if error else errand.answer(facts)
    )
    if command.seconds:
        session.studio.start(take)
    else:
        recording.stepped(None, None, None)
        session.studio.finish(take)
    if not (isinstance(command, Look) and command.browser):
        course.record("look" if is_look else "diagnose", f"env {index}", errand.cause)
    return None


_HANDLERS: dict[type[MailboxCommand], Callable[[RequestContext, Any], Any]] = {
    Set: _set,
    AddReward: _add_reward,
    Curriculum: _curriculum,
    Checkpoint: _checkpoint,
    Control: _control,
    Look: _record,
    Diagnose: _record,
}
