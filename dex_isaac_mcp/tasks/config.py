"""A task of the built-in trainer, and the `key=value` overrides that change it."""

import copy
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from inspect import getdoc
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from dex_isaac_mcp.core.schema import arg, dump, parse, rule_of
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, join_names, short_repr
from dex_isaac_mcp.tasks.options import When
from dex_isaac_mcp.tasks.terms import (
    ActionTerm,
    CommandTerm,
    EventTerm,
    Function,
    MetricTerm,
    ObservationTerm,
    RewardTerm,
    TerminationTerm,
)

if TYPE_CHECKING:
    from dex_isaac_mcp.tasks.scene import BuildScene

_LARGEST = 1e9
_READ_BY_EVENT_MODE: dict[str, When] = {"startup": "start", "step": "step", "interval": "event"}


@dataclass(slots=True)
class AgentConfig:
    """The settings of PPO. Where skrl's PPO has the same setting, it has the same name."""

    learning_rate: float = arg("The step size of the Adam optimiser.", 1e-3, low=0, high=1e6)
    rollouts: int = arg("The number of steps that each env takes in one iteration.", 32, low=2, high=100_000)
    learning_epochs: int = arg("The number of passes over each iteration's data.", 5, low=1, high=1000)
    mini_batches: int = arg("The number of mini-batches in each pass.", 4, low=1, high=10_000)
    discount_factor: float = arg("The discount of future reward, per step.", 0.99, low=0, high=1)
    gae_lambda: float = arg("The lambda of the generalised advantage estimate.", 0.95, low=0, high=1)
    ratio_clip: float = arg("PPO's clip range for the probability ratio.", 0.2, low=0, high=10)
    kl_threshold: float = arg("A pass ends early at this KL divergence. With 0, it never does.", 0.03, low=0, high=100)
    entropy_loss_scale: float = arg("The weight of the entropy bonus, which rewards exploring.", 0.0, low=0, high=100)
    value_loss_scale: float = arg("The weight of the critic's loss.", 1.0, low=0, high=100)
    grad_norm_clip: float = arg("The largest norm of a gradient. With 0, none is clipped.", 1.0, low=0, high=1e6)
    hidden: tuple[int, ...] = arg(
        "The sizes of the hidden layers, in both the policy and the critic.",
        (64, 64),
        fewest=1,
        most=8,
        low=1,
        high=4096,
    )
    activation: Literal["tanh", "elu", "silu"] = arg(
        "The function after each hidden layer. On a CPU, silu is the fastest and elu the slowest.", "tanh"
    )
    symmetry: bool = arg(
        "Whether the policy treats left and right exactly alike, if the robot and its observations allow that.", False
    )
    initial_std: float = arg(
        "The standard deviation of the action noise at the start. Actions span -1 to 1.", 0.6, low=1e-3, high=5
    )
    checkpoint_every: int = arg("The number of iterations between checkpoints.", 25, low=1, high=10**9)


@dataclass(slots=True)
class ActionConfig:
    """How the policy's actions are filtered before they reach the env."""

    ema_alpha: float = arg(
        "The weight of the newest action in a moving average of the actions. With 1, they are not filtered.",
        1.0,
        low=0.001,
        high=1,
    )


class Setting(NamedTuple):
    """One key of a task that can be overridden.

    Attributes:
        read: Gives its present value.
        change: Checks a new value, and sets it.
        read_at: When the task reads it. It is None for a setting of the agent.
    """

    read: Callable[[], Any]
    doc: str
    change: Callable[[Any], None]
    read_at: When | None
    low: float = -_LARGEST
    high: float = _LARGEST

    @property
    def value(self) -> Any:
        """The present value, as JSON."""
        return dump(self.read())


@dataclass(slots=True)
class TaskConfig:
    """A task: its named terms, its settings, and those of the agent that learns it. A Gymnasium id has no terms.

    Attributes:
        task: Its name.
        env: A robot task's `RobotOptions` or, for a Gymnasium id, the keyword arguments of `gymnasium.make`.
        scene: Sets a robot up for the task. It is None for a Gymnasium id.
        observations: What the policy observes.
        privileged_observations: What the critic observes besides. If there are any, it sees all without noise.
        metrics: The figures of each episode. The one named `success` is the task's success.
        sensors: The names of the robot's sensors that terms read. Others are not simulated.
        goal_errors: Those of `metrics` that say how far the robot is from its goal, for a diagnosis.
        staggers_episodes: Whether the envs' first episodes in training are cut to random lengths, so that they do not
            all end together. Those episodes count in no metric.
        draw: `draw(env, index, poses)` gives the poses to draw of one env's links, its props and the scene's markers.
        advice: `advice(env)` gives warnings of whatever would make the task's results misleading for this robot.
        experts: `experts(env)` gives controllers that do the task with no training, for a reward audit.
    """

    task: str
    num_envs: int
    max_iterations: int
    env: Any
    agent: AgentConfig = field(default_factory=AgentConfig)
    action: ActionConfig = field(default_factory=ActionConfig)
    scene: "BuildScene | None" = None
    actions: dict[str, ActionTerm] = field(default_factory=dict)
    observations: dict[str, ObservationTerm] = field(default_factory=dict)
    privileged_observations: dict[str, ObservationTerm] = field(default_factory=dict)
    commands: dict[str, CommandTerm] = field(default_factory=dict)
    rewards: dict[str, RewardTerm] = field(default_factory=dict)
    terminations: dict[str, TerminationTerm] = field(default_factory=dict)
    events: dict[str, EventTerm] = field(default_factory=dict)
    metrics: dict[str, MetricTerm] = field(default_factory=dict)
    sensors: list[str] = field(default_factory=list)
    goal_errors: tuple[str, ...] = ()
    staggers_episodes: bool = False
    draw: Function | None = None
    advice: Function | None = None
    experts: Function | None = None

    @property
    def reward(self) -> dict[str, RewardTerm]:
        """`rewards`, by the name that their overrides begin with."""
        return self.rewards

    def settings(self) -> dict[str, Setting]:
        """Give each key that can be overridden."""
        found = dict(self._term_settings())
        for group in ("action", "env", "agent"):
            section = getattr(self, group)
            if not is_dataclass(section):
                for name in section:
                    read, change = partial(section.get, name), partial(section.__setitem__, name)
                    found[f"{group}.{name}"] = Setting(read, "", change, "start")
                continue
            for declared in fields(section):
                name, rule = declared.name, rule_of(declared)
                read_at = self._read_at(group, name)
                read, change = partial(getattr, section, name), partial(self._set_field, group, name)
                found[f"{group}.{name}"] = Setting(read, rule.doc, change, read_at, rule.low or 0, rule.high or 0)
        return found

    def describe_settings(self) -> dict[str, tuple[Any, str]]:
        """Give each key that can be overridden, with its value and its meaning."""
        return {key: (setting.value, setting.doc) for key, setting in self.settings().items()}

    def with_overrides(self, overrides: Sequence[str]) -> "TaskConfig":
        """Give a copy with `key=value` overrides applied, in order."""
        config = copy.deepcopy(self)
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                hint = "Write each override as in agent.learning_rate=3e-4. train_tasks lists a task's keys."
                raise BadArgumentError(f"the built-in trainer takes key=value, not {short_repr(override)}", hint)
            config.set(key.strip(), _parse_value(text.strip()))
        return config

    def set(self, key: str, value: Any) -> None:
        """Check the value of one key, and change it in place."""
        group, _, name = key.partition(".")
        if group == "env" and name.isidentifier() and isinstance(self.env, dict):
            self.env[name] = value
            return
        known = self.settings()
        if key not in known:
            in_group = [known_key for known_key in known if known_key.startswith(f"{group}.")]
            listing = f"Its {group} settings are" if in_group else "Its settings are"
            hint = f"{did_you_mean(key, known)}{listing}: {join_names(in_group or known, 16)}."
            raise BadArgumentError(f"{self.task} has no setting {short_repr(key)}", hint)
        if value is None:
            raise BadArgumentError(f"the override of {key} has no value", "Give a value, or leave the override out.")
        if isinstance(known[key].value, list) and not isinstance(value, list | tuple):
            value = [_parse_value(item.strip()) for item in str(value).strip("()").split(",")]
        known[key].change(list(value) if isinstance(value, tuple) else value)

    def _read_at(self, group: str, name: str) -> When | None:
        if group == "env":
            return cast(When, self.env.READ_AT.get(name, "start"))
        return "step" if group == "action" else None

    def _set_field(self, group: str, name: str, value: Any) -> None:
        section = getattr(self, group)
        checked = parse(type(section), {**dump(section), name: value}, "setting", f"{group}.")
        setattr(section, name, getattr(checked, name))

    def _term_settings(self) -> Iterator[tuple[str, Setting]]:
        for name, reward in self.rewards.items():
            yield _attribute_setting(f"reward.{name}", reward, "weight", _summary(reward.func), "step")
            yield from _parameter_settings(f"reward.{name}", reward, "step")
        for name, termination in self.terminations.items():
            yield from _parameter_settings(f"termination.{name}", termination, "step")
        for name, command in self.commands.items():
            yield from _parameter_settings(f"command.{name}", command, "command")
            if command.resampling_time_range:
                doc = "The least and the most seconds until the command is drawn again."
                yield _attribute_setting(f"command.{name}", command, "resampling_time_range", doc, "command", low=0)
        for name, event in self.events.items():
            yield from _parameter_settings(f"event.{name}", event, _READ_BY_EVENT_MODE.get(event.mode, "reset"))
            if event.interval_range_s:
                doc = "The least and the most seconds between two firings."
                yield _attribute_setting(f"event.{name}", event, "interval_range_s", doc, "event", low=0)
        for name, observation in self.observations.items():
            doc = "The most noise that training adds, in the reading's unit."
            yield _attribute_setting(f"observation.{name}", observation, "noise", doc, "step", low=0)
        for name, action in self.actions.items():
            yield _attribute_setting(f"action.{name}", action, "scale", "The factor on these actions.", "start")


def _summary(function: Function) -> str:
    """The first paragraph of a function's docstring."""
    return " ".join((getdoc(function) or "").partition("\n\n")[0].split())


def _attribute_setting(
    prefix: str, term: Any, name: str, doc: str, read_at: When, low: float = -_LARGEST
) -> tuple[str, Setting]:
    key = f"{prefix}.{name}"
    return key, _number_setting(key, partial(getattr, term, name), partial(setattr, term, name), doc, read_at, low)


def _parameter_settings(prefix: str, term: Any, read_at: When) -> Iterator[tuple[str, Setting]]:
    for name, value in term.params.items():
        items = value if isinstance(value, tuple | list) and value else [value]
        if all(isinstance(item, int | float) and not isinstance(item, bool) for item in items):
            key, put = f"{prefix}.{name}", partial(term.params.__setitem__, name)
            yield key, _number_setting(key, partial(term.params.get, name), put, _summary(term.func), read_at)


def _number_setting(
    key: str, read: Callable[[], Any], put: Callable[[Any], None], doc: str, read_at: When, low: float = -_LARGEST
) -> Setting:
    """A setting that is a number or a list of numbers, and keeps its length. A whole number may stay an int."""
    value = read()
    is_list = isinstance(value, tuple | list)

    def checked(new: Any, old: float) -> float:
        if isinstance(new, bool) or not isinstance(new, int | float):
            raise BadArgumentError(f"{key} must be a number, not {short_repr(new)}", f"It is {value} now.")
        if not low <= new <= _LARGEST:
            raise BadArgumentError(f"{key} must be finite, and from {low:g} to {_LARGEST:g}", f"It is {value} now.")
        return int(new) if isinstance(old, int) and new % 1 == 0 else float(new)

    def change(new: Any) -> None:
        if not is_list:
            put(checked(new, value))
            return
        if len(new) != len(value):
            raise BadArgumentError(f"{key} takes {len(value)} numbers, not {len(new)}", f"It is {list(value)} now.")
        numbers = tuple(map(checked, new, value))
        if "range" in key.rpartition(".")[2] and len(numbers) == 2 and numbers[0] > numbers[1]:
            raise BadArgumentError(f"{key} is a range, and {list(numbers)} runs backwards", "Give the lower end first.")
        put(numbers)

    return Setting(read, doc, change, read_at, low)


def _parse_value(text: str) -> Any:
    """Read a boolean in any letter case, JSON or a number. Anything else stays text, and an empty text is None."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (json.loads, float):
        try:
            return read(text)
        except (ValueError, RecursionError):
            pass
    return text or None
