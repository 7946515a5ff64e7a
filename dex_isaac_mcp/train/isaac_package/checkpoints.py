"""Turns a checkpoint of the built-in trainer into one for skrl under Isaac Lab, and back.

Both are skrl's PPO with the same networks, so only the names of the weights differ. But Isaac Lab 2.3 has skrl 1,
which calls the observations states, and whose critic can see only what the policy sees.
"""

import copy
from typing import Any

import torch

from dex_isaac_mcp.tasks.config import AgentConfig
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

Modules = dict[str, Any]

_LOG_STD, _ISAAC_LOG_STD = "log_std", "log_std_parameter"


def is_of_isaac_lab(modules: Modules) -> bool:
    """Whether a checkpoint has the names that skrl's model instantiators give."""
    return _ISAAC_LOG_STD in modules.get("policy", ())


def for_isaac_lab(modules: Modules, config: AgentConfig, release: IsaacLabRelease) -> Modules:
    """Convert the `state_dict` of each of an agent's modules. They may lack the optimiser."""
    count = len(config.hidden) + 1
    if config.activation == "silu":  # As the agent's config spells such a network.
        layers = [f"layer_{number}_container.0" for number in range(1, count + 1)]
    else:
        layers = [f"net_container.{2 * number}" for number in range(count)]
    converted = _renamed(modules, layers, _ISAAC_LOG_STD)
    for group in converted.get("optimizer", {}).get("param_groups", ()):
        group["fused"] = None
    if release == "2.3":
        converted["state_preprocessor"] = normaliser = converted.pop("observation_preprocessor")
        _resize_critic(converted, len(normaliser["running_mean"]))
    return converted


def from_isaac_lab(modules: Modules, critic_inputs: int | None) -> Modules:
    """Convert the other way. `critic_inputs` is given where the task's critic sees more than its policy."""
    converted = _renamed(modules, [f"net.{2 * number}" for number in range(len(modules["value"]) // 2)], _LOG_STD)
    if "observation_preprocessor" not in converted:
        converted["observation_preprocessor"] = normaliser = converted.pop("state_preprocessor")
        if critic_inputs:
            _resize_critic(converted, critic_inputs)
            converted["state_preprocessor"] = normaliser | {
                "running_mean": _resized(normaliser["running_mean"], critic_inputs),
                "running_variance": _resized(normaliser["running_variance"], critic_inputs, fill=1),
            }
    return converted


def _renamed(modules: Modules, layers: list[str], log_std: str) -> Modules:
    """A copy. In either naming, the policy's log_std comes first, and then the layers in order."""
    converted = copy.deepcopy(modules)
    keys = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    converted["policy"] = dict(zip([log_std, *keys], converted["policy"].values(), strict=True))
    converted["value"] = dict(zip(keys, converted["value"].values(), strict=True))
    return converted


def _resize_critic(modules: Modules, inputs: int) -> None:
    """The policy's observations are the critic's first inputs. To cut off the rest holds them at their means."""
    first = next(iter(modules["value"]))
    modules["value"][first] = _resized(modules["value"][first], inputs)
    moments = modules.get("optimizer", {}).get("state", {}).get(len(modules["policy"]), {})
    for name in moments.keys() - {"step"}:
        moments[name] = _resized(moments[name], inputs)


def _resized(values: Any, size: int, fill: float = 0) -> Any:
    return torch.nn.functional.pad(values, (0, size - values.shape[-1]), value=fill)
