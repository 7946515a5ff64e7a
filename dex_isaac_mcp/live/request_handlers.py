"""Carries out the requests in a session's mailbox, inside the training process."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dex_isaac_mcp.config.curriculum import TERRAIN, read_curriculum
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
    choices_hint,
    join_names,
    short_repr,
    to_workbench_error,
)
from dex_isaac_mcp.live import checkpoints
from dex_isaac_mcp.live.guard import BASELINE_VALUES, FEWEST_ITERATIONS, LOWER_IS_BETTER, Guard, baseline_values
from dex_isaac_mcp.live.learners.base import digest
from dex_isaac_mcp.live.meter import LENGTH, RETURN
from dex_isaac_mcp.live.recording_queue import PendingRecording, new_frames_file_name
from dex_isaac_mcp.live.recordings import FrameRecorder, TraceRecorder, pick_env
from dex_isaac_mcp.live.session import LiveSession
from dex_isaac_mcp.live.steered_run import Cause, SteeredRun
from dex_isaac_mcp.live.tools.base import MailboxCommand
from dex_isaac_mcp.live.tools.steering import (
    NO_CURRICULUM_HINT,
    AddReward,
    ChangeResult,
    CheckpointResult,
    ControlResult,
    ControlRun,
    Curriculum,
    CurriculumStatus,
    ManageCheckpoints,
    SetKnobs,
)
from dex_isaac_mcp.live.tools.watching import Diagnose, Look, RecordingCommand
from dex_isaac_mcp.live.writer import PendingRequest, print_notice
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.protocol.mailbox import Record


@dataclass(frozen=True)
class RequestContext:
    """A request that the run has taken, with the means to answer it."""

    session: LiveSession
    request: PendingRequest
    cause: Cause

    @property
    def run(self) -> SteeredRun:
        return self.session.run

    def answer(self, result: Any) -> None:
        self.run.writer.reply(self.request.name, {"ok": True, "result": dump(result)})

    def refuse(self, error: WorkbenchError) -> None:
        self.run.writer.reply(self.request.name, {"ok": False, **error.to_json()})

    def attachment(self, key: str) -> Any:
        """The content of a file. It comes inside the request, because the sender may be on another machine."""
        if key not in self.request.body:
            raise BadRequestError(f"the request has no `{key}`", f"Put the file's content in `{key}`, beside `args`.")
        return self.request.body[key]


def serve_requests(session: LiveSession, recordings_only: bool) -> None:
    """Carry out the waiting requests, oldest first.

    A request is taken at the very moment at which it is carried out. Until then, its sender can withdraw it.

    Args:
        recordings_only: True in the middle of a rollout, when nothing may be changed.
    """
    writer = session.run.writer
    for request in writer.requests:
        with suppress(WorkbenchError):  # A malformed request does not wait. It is taken, and then refused.
            if session.is_stopping or _must_wait(session, _parse_command(request.body), recordings_only):
                continue
        body = mailbox.take(writer.folder, request.name)
        if body is not None:
            _carry_out(session, request._replace(body=body))


def _carry_out(session: LiveSession, request: PendingRequest) -> None:
    sender = str(request.body.get("by") or "someone")
    context = RequestContext(session, request, Cause(sender))
    try:
        command = _parse_command(request.body)
        context = replace(context, cause=Cause(sender, getattr(command, "why", None)))
        if time.monotonic() > request.posted + command.timeout:
            hint = "It was not applied. Send it again with a longer `timeout`."
            raise TimedOutError("the request timed out before the run saw it", hint)
        if session.run.is_distributed and not isinstance(command, RecordingCommand):
            hint = "A change would reach only its first process. Start a new run with the change instead."
            raise UnsupportedError("a distributed run can only be watched", hint)
        result = _HANDLERS[type(command)](context, command)
    except Exception as error:
        refusal = to_workbench_error(error)
        session.run.log_event("refused", f"{request.body.get('tool')}: {refusal.message}", context.cause)
        context.refuse(refusal)
    else:
        session.publish_status()
        if result is not None:  # A recording is answered later.
            context.answer(result)


def _parse_command(body: Record) -> MailboxCommand:
    tool, args = body.get("tool"), body.get("args", {})
    if not (isinstance(tool, str) and isinstance(args, dict)):
        raise BadRequestError("the file is not a valid request", 'Write it as {"tool": "live_set", "args": {...}}.')
    if body.get("version", 1) != mailbox.FORMAT_VERSION:
        hint = "Send it with the release of dex-isaac-mcp that the run uses."
        raise BadRequestError("the request is in a later format than this run reads", hint)
    declarations = {str(command.spec.tool): command for command in _HANDLERS}
    if tool not in declarations:
        hint = f"A run answers these: {join_names(declarations)}. The other live_* tools only read its files."
        raise BadRequestError(f"unknown tool {short_repr(tool)} in a request to a run", hint)
    return declarations[tool].from_json(args)


def _must_wait(session: LiveSession, command: MailboxCommand, recordings_only: bool) -> bool:
    """Whether to leave a request for later. A guard must first see how its metric varies under the present settings."""
    if recordings_only:
        return not isinstance(command, RecordingCommand)
    if not (isinstance(command, SetKnobs) and command.guard) or session.state == "paused":
        return False
    run = session.run
    metric = run.meter.resolve_name(command.guard.removeprefix(LOWER_IS_BETTER))
    may_be_logged = (
        metric in run.meter.recent or bool(find_metric(metric, (RETURN, LENGTH))) or run.iteration < BASELINE_VALUES
    )
    return may_be_logged and len(baseline_values(run, metric)) < BASELINE_VALUES


def _require_no_guard(session: LiveSession) -> None:
    if guard := session.active_guard:
        message = f"a guarded change is being watched until iteration {guard.report.until}"
        raise WrongStateError(message, "Wait for its verdict, because the guard could not tell two changes apart.")


def _set_knobs(context: RequestContext, command: SetKnobs) -> ChangeResult:
    run = context.run
    _require_no_guard(context.session)
    if both := set(command.reset).intersection(command.knobs):
        raise BadArgumentError(f"{join_names(both)} is in both `knobs` and `reset`", "Give it in only one of them.")
    resets: dict[str, Value | None] = {}
    for name in command.reset:
        resets |= dict.fromkeys(run.knob_set.changed if name == "*" else [name])
    values = run.knob_set.validate({**resets, **command.knobs})
    if not values:
        warning = "No knob had been changed, so there was nothing to reset."
        return ChangeResult(run.iteration, env_steps=run.env_steps, changes=[], warnings=[warning])
    guard = _make_guard(run, command, list(values)) if command.guard else None
    changes = run.set_knobs(values, context.cause)
    if not guard:
        return ChangeResult(run.iteration, env_steps=run.env_steps, changes=changes)
    context.session.guard = guard
    warnings = _guard_warnings(run, command, guard)
    return ChangeResult(run.iteration, env_steps=run.env_steps, changes=changes, guard=guard.report, warnings=warnings)


def _make_guard(run: SteeredRun, command: SetKnobs, knobs: list[str]) -> Guard:
    wanted = str(command.guard).removeprefix(LOWER_IS_BETTER)
    metric = find_metric(wanted, run.meter.recent)
    if not metric:
        choices = choices_hint(wanted, run.meter.recent, "metrics")
        hint = f"{choices} A metric of whole episodes appears only after the first episode has ended."
        raise NotFoundError(f"the run has not logged the metric {short_repr(wanted)}", hint)
    if len(baseline_values(run, metric)) < BASELINE_VALUES:
        message = f"a guard needs {BASELINE_VALUES} values of {metric} from after the last change"
        raise WrongStateError(message, "Resume the run, so that it can log them.")
    direction = str(command.guard).removesuffix(wanted)
    return Guard(run, direction + metric, command.iterations, knobs)


def _guard_warnings(run: SteeredRun, command: SetKnobs, guard: Guard) -> list[str]:
    warnings = []
    if command.iterations < FEWEST_ITERATIONS:
        warnings.append(
            f"A guard of under {FEWEST_ITERATIONS} iterations can roll a change back, but never confirm it."
        )
    if guard.is_reward_guarding_reward:
        warnings.append(
            "The guarded metric is itself a reward, so this change moves it even if the robot behaves the same. "
            "To judge the behaviour, guard a success rate or mean_length."
        )
    if not run.learner:
        warnings.append(
            "The training script has not given its trainer to env.attach_runner, so a rollback would restore only the "
            "knobs, and not the policy."
        )
    return warnings


def _add_reward(context: RequestContext, command: AddReward) -> ChangeResult:
    _require_no_guard(context.session)
    run = context.run
    changes = run.add_reward(command.function, str(context.attachment("source")), command.weight, context.cause)
    return ChangeResult(run.iteration, env_steps=run.env_steps, changes=changes)


def _curriculum(context: RequestContext, command: Curriculum) -> CurriculumStatus:
    session = context.session
    if command.action in ("load", "goto", "advance"):
        _require_no_guard(session)
    if command.action == "load":
        is_terrain = str(command.stage).casefold() == TERRAIN
        session.load_curriculum(
            None if is_terrain else read_curriculum(dict(context.attachment("plan"))), context.cause
        )
    curriculum = session.curriculum
    if not curriculum:
        raise WrongStateError("the run has no curriculum", NO_CURRICULUM_HINT)
    changes = None
    if command.action == "advance":
        changes = curriculum.advance(context.cause)
    elif command.action == "goto":
        changes = curriculum.enter(curriculum.find_stage(str(command.stage)), context.cause)
    elif command.action in ("auto", "manual"):
        curriculum.automatic = command.action == "auto"
        mode = "automatic" if curriculum.automatic else "manual"
        context.run.log_event("curriculum", f"promotion is {mode}", context.cause)
    return curriculum.report(changes)


def _checkpoint(context: RequestContext, command: ManageCheckpoints) -> CheckpointResult:
    run = context.run
    if command.action == "list":
        hint = f"Call live_checkpoint, or read the session's folder `{mailbox.CHECKPOINTS}`."
        raise BadRequestError("a run does not list its checkpoints through the mailbox", hint)
    if command.action == "save":
        saved = checkpoints.save(run, command.name)
        run.log_event("checkpoint", saved.name, context.cause)
        return CheckpointResult([saved])
    snapshot, saved = checkpoints.load(run, command.name)
    later_commands = [
        intervention["command"]
        for intervention in run.interventions
        if "command" in intervention and intervention not in snapshot.interventions
    ]
    changes = run.roll_back(snapshot, context.cause, saved.name)
    context.session.after_rollback("cancelled", f"The run was rolled back to the checkpoint {saved.name}.")
    warnings = []
    if later_commands:
        names = join_names(dict.fromkeys(later_commands))
        warnings.append(
            "A rollback cannot undo the effects of the functions that your script registered with register_command. "
            f"These were called after the checkpoint: {names}."
        )
    restored_weights = digest(checkpoints.require_learner(run).snapshot())
    return CheckpointResult([replace(saved, weights=restored_weights)], changes=changes, warnings=warnings)


def _control(context: RequestContext, command: ControlRun) -> ControlResult:
    session, run = context.session, context.run
    returned = None
    if command.action == "stop":
        return _stop(context)
    if command.action == "call":
        _require_no_guard(session)
        returned = run.call_command(str(command.name), command.args, context.cause)
    elif command.action == "resume":
        session.resume(context.cause)
    else:
        session.pause(context.cause)
    return ControlResult(
        iteration=run.iteration,
        env_steps=run.env_steps,
        state="paused" if session.state == "paused" else "running",
        returned=None if returned == "null" else returned,
    )


def _stop(context: RequestContext) -> ControlResult:
    """Save a final checkpoint, and mark the session as stopping. If the save fails, the run is not stopped."""
    run = context.run
    path = checkpoints.save_final(run) if run.learner else None
    context.session.is_stopping = True
    if not path:
        run.log_event("stop", "", context.cause)
        print_notice(f"Stopped by {context.cause.by}")
        warning = "No checkpoint was saved, because the training script has not called env.attach_runner."
        return ControlResult(run.iteration, env_steps=run.env_steps, state="stopped", warnings=[warning])
    run.log_event("stop", f"with the checkpoint {path.name}", context.cause)
    print_notice(f"Stopped by {context.cause.by}, after saving {path}")
    return ControlResult(run.iteration, env_steps=run.env_steps, state="stopped", checkpoint=str(path.absolute()))


def _look(context: RequestContext, command: Look) -> Record | None:
    if command.every is not None:
        return _schedule_progress_clips(context, command)
    index = _start_recording(context, command, FrameRecorder, new_frames_file_name())
    if not command.browser:  # The browser view asks every few seconds, and would flood the events.
        context.run.log_event("look", f"env {index}", context.cause)
    return None


def _diagnose(context: RequestContext, command: Diagnose) -> None:
    file_name = f"trace-{context.run.iteration}-{mailbox.new_id()[-6:]}.npz"
    index = _start_recording(context, command, TraceRecorder, file_name)
    context.run.log_event("diagnose", f"env {index}", context.cause)


def _schedule_progress_clips(context: RequestContext, command: Look) -> Record:
    run = context.run
    if command.every and "pictures" in run.env.absent:
        raise run.env.unsupported("pictures")
    if str(command.env).casefold() not in ("worst", "best"):  # Those two may become valid later.
        pick_env(run, command.env)
    context.session.recordings.schedule = command if command.every else None
    context.session.recordings.time_budget = None
    run.log_event("clips", f"every {command.every} iterations" if command.every else "off", context.cause)
    return {"iteration": run.iteration}


def _start_recording(
    context: RequestContext, command: Look | Diagnose, kind: type[FrameRecorder | TraceRecorder], file_name: str
) -> int:
    """Begin to record an env, and return its index. The request is answered once the file has been written."""
    session, run = context.session, context.run
    if command.seconds and session.state == "paused":
        hint = "Resume it with live_control. While it is paused, live_look can still take a still picture."
        raise WrongStateError("the run is paused, so there is no motion to record", hint)
    index, reason = pick_env(run, command.env)
    reply = {"iteration": run.iteration, "env": index, "picked": reason, "file": file_name}

    def on_done(error: WorkbenchError | None) -> None:
        if error:
            context.refuse(error)
        else:
            context.answer(reply)

    recorder = kind(run, index, command.seconds)
    pending = PendingRecording(recorder, file_name, context.request.posted + command.timeout, on_done)
    if command.seconds:
        session.recordings.start(pending)
    else:
        recorder.record_step(None, None, None)
        session.recordings.finish(pending)
    return index


_HANDLERS: dict[type[MailboxCommand], Callable[[RequestContext, Any], Any]] = {
    SetKnobs: _set_knobs,
    AddReward: _add_reward,
    Curriculum: _curriculum,
    ManageCheckpoints: _checkpoint,
    ControlRun: _control,
    Look: _look,
    Diagnose: _diagnose,
}
