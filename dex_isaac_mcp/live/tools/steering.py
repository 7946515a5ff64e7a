"""Changing a run."""

import re
from typing import Literal

from dex_isaac_mcp import limits
from dex_isaac_mcp.config.knob_values import Argument, Reading, Value
from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.core.schema import arg, out
from dex_isaac_mcp.errors import BadArgumentError, short_repr
from dex_isaac_mcp.live.tools.base import NAME, MailboxCommand, require_reason
from dex_isaac_mcp.live.tools.record import Guard


@frozen
class Change:
    name: str
    before: Reading
    value: Reading = out("As it was read back.")
    takes_effect: str


@frozen
class Changed:
    iteration: int
    changes: list[Change]
    guard: Guard | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Set(MailboxCommand, tool="live_set", host=True, result=Changed, effect="write"):
    """Change knobs. With `guard`, roll back if that metric falls beyond its noise.

    Only the outcome `kept` says that the guard could have seen harm and saw none.
    """

    why: str = arg("Recorded.")
    knobs: dict[str, Value] = arg("By name.", {})
    reset: tuple[str, ...] = arg("Knobs, or *.", ())
    guard: str | None = arg("A metric; min:NAME if lower is better.", None, fewest=1)
    iterations: int = arg(
        "To guard for. Under 9 can show harm, but never that there is none.", 20, low=2, high=limits.GUARDED_ITERATIONS
    )

    def __post_init__(self) -> None:
        require_reason(self.why, "a change")
        if not (self.knobs or self.reset):
            raise BadArgumentError("there is nothing to change", "Give `knobs` or `reset`. live_knobs lists them.")


@frozen
class AddReward(MailboxCommand, tool="live_add_reward", host=True, result=Changed, effect="write"):
    """Add a reward term from your code."""

    function: str = arg("FILE.py:NAME; NAME(env) gives a number per env.", fewest=1)
    weight: float = arg("Then a knob.", low=-1e6, high=1e6)
    why: str = arg("Recorded.")

    def __post_init__(self) -> None:
        require_reason(self.why, "a new reward term")
        if not re.fullmatch(r"(?is).+\.py:[^\W\d]\w*", self.function):
            raise BadArgumentError(
                f"{short_repr(self.function)} names no function", "Write it as in rewards.py:upright."
            )


@frozen
class Rule:
    rule: str
    value: float | None = out("The mean over the stage's window.")
    met: bool


@frozen
class Ladder:
    stages: list[str]
    stage: str
    since: int = out("The iteration at which the stage began.")
    automatic: bool
    rules: list[Rule]
    waiting_for: str | None = out(optional=True)
    changes: list[Change] | None = out(optional=True)


@frozen
class Curriculum(MailboxCommand, tool="live_curriculum", host=True, result=Ladder, effect="write"):
    """Stages with promotion rules."""

    action: Literal["status", "advance", "goto", "auto", "manual", "load"] = arg("To do.", "status")
    stage: str | None = arg("To go to. To load: a JSON file, or terrain.", None, fewest=1)
    why: str | None = arg("Recorded.", None)

    def __post_init__(self) -> None:
        if self.action != "status":
            require_reason(self.why, self.action)
        _require_name("stage", self.stage, self.action, ("goto", "load"))


@frozen
class Saved:
    name: str
    iteration: int
    weights: str = out("A digest of the networks and the optimiser, as they were read back.")
    file: str = out("In the trainer's own format, for train_eval and train_start.")
    stage: str | None = out(optional=True)
    rolled_back: bool | None = out("True where it is from a stretch that a rollback undid.", optional=True)


@frozen
class Checkpoints:
    checkpoints: list[Saved] = out("All; or the one that was saved or restored.")
    changes: list[Change] | None = out(optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Checkpoint(MailboxCommand, tool="live_checkpoint", host=True, result=Checkpoints, effect="destroy"):
    """Save or restore policy, optimiser, knobs and stage together."""

    action: Literal["save", "rollback", "list"] = arg("To do.", "save")
    name: str | None = arg("Default: new, or the latest.", None, fewest=1)
    why: str | None = arg("Recorded.", None)

    def __post_init__(self) -> None:
        if self.action == "rollback":
            require_reason(self.why, "a rollback")
        if self.name and not (re.fullmatch(NAME, self.name) and len(self.name) <= 60):
            hint = "Use up to 60 letters, digits, _ . and -, and begin with a letter or a digit."
            raise BadArgumentError(f"{short_repr(self.name)} cannot be a checkpoint's name", hint)


@frozen
class Controlled:
    iteration: int
    state: Literal["running", "paused", "stopped"]
    checkpoint: str | None = out("The final one.", optional=True)
    returned: str | None = out("By the command, as JSON.", optional=True)
    warnings: list[str] | None = out(optional=True)


@frozen
class Control(MailboxCommand, tool="live_control", host=True, result=Controlled, effect="destroy"):
    """Pause (up to an hour), resume, stop with a final checkpoint, or call a command of the env."""

    action: Literal["pause", "resume", "stop", "call"] = arg("To do.")
    name: str | None = arg("To call.", None, fewest=1)
    args: dict[str, Argument] = arg("Its arguments.", {})
    why: str | None = arg("Recorded.", None)

    def __post_init__(self) -> None:
        if self.action == "call":
            require_reason(self.why, "a command")
        _require_name("name", self.name, self.action, ("call",))


def _require_name(argument: str, given: str | None, action: str, needing: tuple[str, ...]) -> None:
    if not given and action in needing:
        raise BadArgumentError(f"{action} needs `{argument}`", "Give it.")
    if given and action not in needing:
        raise BadArgumentError(f"{action} takes no `{argument}`", f"Give the action {' or '.join(needing)}.")
