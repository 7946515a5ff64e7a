"""The built-in trainer's settings, and the `key=value` overrides that change them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from dex_isaac_mcp.core.schema import arg, dump, parse, rule_of
from dex_isaac_mcp.errors import BadArgumentError, did_you_mean, join_names, short_repr


@dataclass(frozen=True)
class AgentConfig:
    """Where skrl's PPO has the setting, it has the same name."""

    learning_rate: float = arg("Adam's step size.", 1e-3, low=0, high=1e6)
    rollouts: int = arg("Steps of each env per iteration.", 32, low=2, high=100_000)
    learning_epochs: int = arg("Passes over each iteration's data.", 5, low=1, high=1000)
    mini_batches: int = arg("Per pass.", 4, low=1, high=10_000)
    discount_factor: float = arg("Per step.", 0.99, low=0, high=1)
    gae_lambda: float = arg("Of the advantage estimate.", 0.95, low=0, high=1)
    ratio_clip: float = arg("PPO's clip range.", 0.2, low=0, high=10)
    kl_threshold: float = arg("A pass ends at this divergence; 0 is never.", 0.03, low=0, high=100)
    entropy_loss_scale: float = arg("Rewards exploration.", 0.0, low=0, high=100)
    value_loss_scale: float = arg("The weight of the critic's loss.", 1.0, low=0, high=100)
    grad_norm_clip: float = arg("0 is none.", 1.0, low=0, high=1e6)
    hidden: tuple[int, ...] = arg("Layer sizes of both networks.", (64, 64), fewest=1, most=8, low=1, high=4096)
    initial_std: float = arg("Action noise at the start; actions span -1 to 1.", 0.6, low=1e-3, high=5)
    checkpoint_every: int = arg("Iterations.", 25, low=1, high=10**9)


@dataclass(frozen=True)
class ActionConfig:
    ema_alpha: float = arg("The action filter's weight on the newest action; 1 is no filter.", 1.0, low=0.001, high=1)


@dataclass(frozen=True)
class Term:
    weight: float = arg("", low=-1e9, high=1e9)
    doc: str = ""


@dataclass(frozen=True)
class TaskConfig:
    """`env` is the task's own dataclass, or for a Gymnasium id the keyword arguments of `gymnasium.make`."""

    task: str
    num_envs: int
    max_iterations: int
    env: Any
    agent: AgentConfig = AgentConfig()
    action: ActionConfig = ActionConfig()
    reward: Mapping[str, Term] = field(default_factory=dict)

    def described(self) -> dict[str, tuple[Any, str]]:
        """Each key that can be overridden, with its value and its meaning."""
        keys = {f"reward.{name}.weight": (term.weight, term.doc) for name, term in self.reward.items()}
        for group in ("action", "env", "agent"):
            part = getattr(self, group)
            if is_dataclass(part):
                keys |= {f"{group}.{f.name}": (dump(getattr(part, f.name)), rule_of(f).doc) for f in fields(part)}
            else:
                keys |= {f"{group}.{name}": (value, "") for name, value in part.items()}
        return keys

    def overridden(self, words: Sequence[str]) -> "TaskConfig":
        config = self
        for word in words:
            key, equals, text = word.partition("=")
            if not equals:
                hint = "Write it as in agent.learning_rate=3e-4. train_tasks lists a task's keys."
                raise BadArgumentError(f"the built-in trainer takes key=value, not {short_repr(word)}", hint)
            config = config._with(key.strip(), _value(text.strip()))
        return config

    def _with(self, key: str, value: Any) -> "TaskConfig":
        group, _, name = key.partition(".")
        if group == "env" and name.isidentifier() and isinstance(self.env, dict):
            return replace(self, env={**self.env, name: value})
        if key not in (known := self.described()):
            near = [each for each in known if each.startswith(group + ".")] or list(known)
            hint = f"{did_you_mean(key, known)}It has: {join_names(near, 16)}."
            raise BadArgumentError(f"{self.task} has no setting {short_repr(key)}", hint)
        if value is None:
            raise BadArgumentError(f"{key} has no value", "Give one, or leave the override out.")
        if group == "reward":
            term = name.removesuffix(".weight")
            weight = parse(Term, {"weight": value}, "setting", f"reward.{term}.").weight
            return replace(self, reward={**self.reward, term: replace(self.reward[term], weight=weight)})
        part = getattr(self, group)
        if isinstance(getattr(part, name), tuple) and not isinstance(value, list):
            value = [_value(each.strip()) for each in str(value).strip("()").split(",")]
        return replace(self, **{group: parse(type(part), {**dump(part), name: value}, "setting", group + ".")})


def _value(text: str) -> Any:
    """A number, JSON, a boolean in any case, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for read in (json.loads, float):
        try:
            return read(text)
        except (ValueError, RecursionError):
            pass
    return text or None
