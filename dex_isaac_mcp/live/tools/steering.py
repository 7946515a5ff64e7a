"""The tools that change a run while it trains."""

import re
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Argument, Reading, Value
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError, short_repr
from dex_isaac_mcp.live.tools.base import ENV_STEPS_HELP, MailboxCommand, iteration_help, require_reason
from dex_isaac_mcp.live.tools.record import GuardReport

NO_CURRICULUM_HINT = "To give it one, use the action `load` with a JSON file or the word terrain in `stage`."

_CHECKPOINT_NAME = r"\w[\w.-]{0,59}"
_WHY = "Your reason, which is recorded in the run's events."


@frozen
class KnobChange:
    """What happened to one knob."""

    name: str
    before: Reading = out("The value before the change.")
    value: Reading = out("The value that was read back after the change.")
    takes_effect: str = out("When the new value takes effect.")


@frozen
class ChangeResult:
    """The knobs that one request changed."""

    iteration: int = out(iteration_help("when the change was made"))
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    changes: list[KnobChange]
    guard: GuardReport | None = out("The guard's verdict, or its progress if it is still watching.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class SetKnobs(MailboxCommand, tool="live_set", host=True, result=ChangeResult, effect="write", shows="run"):
    """Change settings of a run while it trains, such as reward weights or the learning rate.

    live_knobs lists the settings. Either all of the changes are made or none, and each value is read back. With
    `guard`, the run watches that metric, and rolls the policy and the knobs back if the metric gets worse by more
    than its noise. The call waits for that verdict until `timeout`; after that, live_status has it. Only the outcome
    `kept` means that the guard could have seen harm and saw none.
    """

    why: str = arg(_WHY)
    knobs: dict[str, Value] = arg(
        "The new values by knob name. Each is a number, true or false, or a list of numbers. A null in a list keeps "
        "that entry as it is.",
        {},
    )
    reset: tuple[str, ...] = arg("Knobs to put back to their start values, or * for all that have been changed.", ())
    guard: str | None = arg(
        "A metric to watch for harm, named as in live_metrics. Write min:NAME if lower is better. When you change a "
        "reward, watch a success rate or mean_length, because the change moves the reward itself.",
        None,
        fewest=1,
    )
    iterations: int = arg(
        "How many training iterations the guard watches. Only the second half is judged, so make that half longer "
        "than an episode. Fewer than 9 can show harm, but can never show that there is none.",
        20,
        low=2,
        high=limits.GUARDED_ITERATIONS,
    )

    def __post_init__(self) -> None:
        require_reason(self.why, "a change")
        if not (self.knobs or self.reset):
            raise BadArgumentError("there is nothing to change", "Give `knobs` or `reset`. live_knobs lists the knobs.")


@frozen
class AddReward(MailboxCommand, tool="live_add_reward", host=True, result=ChangeResult, effect="write"):
    """Add a reward term from a Python file of yours to a run while it trains.

    The training process executes the file, and calls the function once as a test. The term's weight becomes the knob
    reward.NAME.weight. Adding the same name again replaces the code.
    """

    function: str = arg(
        "The function, as FILE.py:NAME. It takes the env. On Isaac Lab and mjlab it returns a tensor with one value "
        "per env. In a built-in task or an ordinary Gymnasium env it is called for each env, and returns one number.",
        fewest=1,
    )
    weight: float = arg(
        "The factor by which the term is multiplied. Make it negative for a penalty.", low=-1e6, high=1e6
    )
    why: str = arg(_WHY)

    def __post_init__(self) -> None:
        require_reason(self.why, "a new reward term")
        if not re.fullmatch(r"(?is).+\.py:[^\W\d]\w*", self.function):
            message = f"{short_repr(self.function)} does not name a function in a Python file"
            raise BadArgumentError(message, "Write it as FILE.py:NAME, for example rewards.py:upright.")


@frozen
class RuleStatus:
    """Whether one promotion rule holds at present."""

    rule: str = out("The metric, the comparison and the threshold.")
    value: float | None = out("The metric's mean over the stage's window. Null if it has no value in this stage yet.")
    met: bool = out("True if the window is full and its mean passes the threshold.")


@frozen
class CurriculumStatus:
    """Where a run is in its curriculum."""

    stages: list[str] = out("The names of all stages, in order.")
    stage: str = out("The current stage.")
    since: int = out("The training iteration at which the current stage began.")
    automatic: bool = out("True if the run moves to the next stage by itself.")
    rules: list[RuleStatus] = out("The rules that must all hold before the run leaves this stage.")
    waiting_for: str | None = out("What has to happen before the next stage begins.", optional=True)
    changes: list[KnobChange] | None = out("The knobs that `advance` or `goto` changed.", optional=True)


@frozen
class Curriculum(MailboxCommand, tool="live_curriculum", host=True, result=CurriculumStatus, effect="write"):
    """Show, load or move through a run's curriculum.

    A curriculum is a list of stages. Each stage sets some knobs, and has rules on metrics that say when to move on.
    The result gives the current stage, and what the run is waiting for before the next one.
    """

    action: Literal["status", "advance", "goto", "auto", "manual", "load"] = arg(
        "`status` only reports. `advance` enters the next stage, and `goto` enters the one named in `stage`. `auto` "
        "and `manual` turn automatic promotion on and off. `load` starts the curriculum given in `stage`.",
        "status",
    )
    stage: str | None = arg(
        "For `goto`, the name of a stage. For `load`, the path of a curriculum's JSON file, or the word terrain for "
        "stages that climb through the env's terrain levels.",
        None,
        fewest=1,
    )
    why: str | None = arg(f"{_WHY} Every action except `status` needs one.", None)

    def __post_init__(self) -> None:
        if self.action != "status":
            require_reason(self.why, f"the action {self.action}")
        _check_given_only_for(("goto", "load"), self.action, "stage", self.stage)


@frozen
class LiveCheckpoint:
    """One checkpoint that live_checkpoint saved."""

    name: str
    iteration: int = out(iteration_help("when the checkpoint was saved"))
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    weights: str = out("A hash of the networks and the optimiser. After a rollback, it is of what was restored.")
    file: str = out("The checkpoint in the trainer's own format, which train_eval and train_start accept.")
    stage: str | None = out("The curriculum stage in which it was saved.", optional=True)
    rolled_back: bool | None = out("True if it was saved in iterations that a rollback later undid.", optional=True)


@frozen
class CheckpointResult:
    """The checkpoints that a request saved, restored or listed."""

    checkpoints: list[LiveCheckpoint] = out("The one that was saved or restored; or for `list`, all, oldest first.")
    changes: list[KnobChange] | None = out("The knobs that a rollback changed.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class ManageCheckpoints(MailboxCommand, tool="live_checkpoint", host=True, result=CheckpointResult, effect="destroy"):
    """Save a checkpoint of a run while it trains, roll the run back to one, or list them.

    A checkpoint holds the policy, the optimiser, the knobs and the curriculum stage together, so save one before a
    risky change. A rollback discards what was learned since the checkpoint. It does not reset the envs.
    """

    action: Literal["save", "rollback", "list"] = arg(
        "`save` makes a new checkpoint, `rollback` restores one, and `list` shows those that have been saved.", "save"
    )
    name: str | None = arg(
        "The checkpoint's name. Without it, `save` names it after the iteration, and `rollback` takes the latest.",
        None,
        fewest=1,
    )
    why: str | None = arg(f"{_WHY} A rollback needs one.", None)

    def __post_init__(self) -> None:
        if self.action == "rollback":
            require_reason(self.why, "a rollback")
        if self.name and not re.fullmatch(_CHECKPOINT_NAME, self.name):
            hint = "Use up to 60 letters, digits, _ . and -, and begin with a letter or a digit."
            raise BadArgumentError(f"{short_repr(self.name)} cannot be a checkpoint's name", hint)


@frozen
class ControlResult:
    """The state of a run after live_control."""

    iteration: int = out(iteration_help("when the action was carried out"))
    env_steps: int | None = out(ENV_STEPS_HELP, optional=True)
    state: Literal["running", "paused", "stopped"]
    checkpoint: str | None = out("The path of the final checkpoint that `stop` saved.", optional=True)
    returned: str | None = out("What the called command returned, as JSON cut to 2,000 characters.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class ControlRun(MailboxCommand, tool="live_control", host=True, result=ControlResult, effect="destroy"):
    """Pause, resume or stop a run, or call a command that its training script registered.

    A paused run still takes changes and gives pictures, and resumes by itself after an hour. Stopping saves a final
    checkpoint, and then ends the run.
    """

    action: Literal["pause", "resume", "stop", "call"] = arg(
        "What to do with the run. `call` runs the command given in `name`, between two rollouts."
    )
    name: str | None = arg("For `call`, the command's name. live_status lists the commands.", None, fewest=1)
    args: dict[str, Argument] = arg("For `call`, the command's keyword arguments.", {})
    why: str | None = arg(f"{_WHY} `call` needs one.", None)

    def __post_init__(self) -> None:
        if self.action == "call":
            require_reason(self.why, "calling a command")
        _check_given_only_for(("call",), self.action, "name", self.name)


def _check_given_only_for(actions: tuple[str, ...], action: str, argument: str, value: str | None) -> None:
    """Require an argument with these actions, and refuse it with any other."""
    if not value and action in actions:
        raise BadArgumentError(f"the action {action} needs `{argument}`", f"Give `{argument}` too.")
    if value and action not in actions:
        hint = f"Leave `{argument}` out, or use the action {' or '.join(actions)}."
        raise BadArgumentError(f"the action {action} takes no `{argument}`", hint)
