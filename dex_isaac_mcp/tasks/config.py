"""The built-in trainer's settings, and the `key=value` overrides that change them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from dex_isaac_mcp.core.schema import arg, dump, parse, rule_of
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, join_names, short_repr


@dataclass(frozen=True)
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
    initial_std: float = arg(
        "The standard deviation of the action noise at the start. Actions span -1 to 1.", 0.6, low=1e-3, high=5
    )
    checkpoint_every: int = arg("The number of iterations between checkpoints.", 25, low=1, high=10**9)


@dataclass(frozen=True)
class ActionConfig:
    """How the policy's actions are filtered before they reach the env."""

    ema_alpha: float = arg(
        "The weight of the newest action in a moving average of the actions. With 1, they are not filtered.",
        1.0,
        low=0.001,
        high=1,
    )


@dataclass(frozen=True)
class RewardTerm:
    """The weight of one term of a task's reward, and a sentence that says what the term is."""

    weight: float = arg("", low=-1e9, high=1e9)
    doc: str = ""


@dataclass(frozen=True)
class TaskConfig:
    """All the settings for training one task.

    Attributes:
        env: A robot task's own dataclass or, for a Gymnasium id, the keyword arguments of `gymnasium.make`.
    """

    task: str
    num_envs: int
    max_iterations: int
    env: Any
    agent: AgentConfig = AgentConfig()
    action: ActionConfig = ActionConfig()
    reward: Mapping[str, RewardTerm] = field(default_factory=dict)

    def describe_settings(self) -> dict[str, tuple[Any, str]]:
        """Give each key that can be overridden, with its value and its meaning."""
        keys = {f"reward.{name}.weight": (term.weight, term.doc) for name, term in self.reward.items()}
        for group in ("action", "env", "agent"):
            section = getattr(self, group)
            if is_dataclass(section):
                for declared in fields(section):
                    keys[f"{group}.{declared.name}"] = dump(getattr(section, declared.name)), rule_of(declared).doc
            else:
                keys |= {f"{group}.{name}": (value, "") for name, value in section.items()}
        return keys

    def with_overrides(self, overrides: Sequence[str]) -> "TaskConfig":
        """Give a copy with `key=value` overrides applied, in order."""
        config = self
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals:
                hint = "Write each override as in agent.learning_rate=3e-4. train_tasks lists a task's keys."
                raise BadArgumentError(f"the built-in trainer takes key=value, not {short_repr(override)}", hint)
            config = config._with_value(key.strip(), _parse_value(text.strip()))
        return config

    def _with_value(self, key: str, value: Any) -> "TaskConfig":
        group, _, name = key.partition(".")
        if group == "env" and name.isidentifier() and isinstance(self.env, dict):
            return replace(self, env={**self.env, name: value})
        known = self.describe_settings()
        if key not in known:
            in_group = [known_key for known_key in known if known_key.startswith(f"{group}.")]
            listing = f"Its {group} settings are" if in_group else "Its settings are"
            hint = f"{did_you_mean(key, known)}{listing}: {join_names(in_group or known, 16)}."
            raise BadArgumentError(f"{self.task} has no setting {short_repr(key)}", hint)
        if value is None:
            raise BadArgumentError(f"the override of {key} has no value", "Give a value, or leave the override out.")
        if group == "reward":
            term = name.removesuffix(".weight")
            weight = parse(RewardTerm, {"weight": value}, "setting", f"reward.{term}.").weight
            return replace(self, reward={**self.reward, term: replace(self.reward[term], weight=weight)})
        section = getattr(self, group)
        if isinstance(getattr(section, name), tuple) and not isinstance(value, list):
            value = [_parse_value(item.strip()) for item in str(value).strip("()").split(",")]
        return replace(self, **{group: parse(type(section), {**dump(section), name: value}, "setting", f"{group}.")})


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
