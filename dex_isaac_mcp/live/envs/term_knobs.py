"""Finds the knobs in the managers of an Isaac Lab or mjlab env, each of which has its own copy of the config."""

from collections.abc import Iterable, Iterator
from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import (
    NEVER,
    NEXT_COMMAND,
    NEXT_EVENT,
    NEXT_RESET,
    NEXT_STEP,
    Knob,
    attribute_knob,
    link_knobs,
    to_knob_value,
    walk,
)
from dex_isaac_mcp.live.usage import ignores_parameter, knobs_in_config, usage_of

_WHEN_BY_EVENT_MODE = {
    "reset": NEXT_RESET,
    "interval": NEXT_EVENT,
    "startup": NEVER,
    "prestartup": NEVER,
}
_NOT_SETTINGS = ("viz", "debug_vis")


def manager_terms(env: Any, manager: str) -> dict[str, Any]:
    """The terms of the env's action or command manager, by name. Empty if it has no such manager."""
    return getattr(getattr(env, manager, None), "_terms", {})


def term_knobs(env: Any) -> Iterator[Knob]:
    """Make knobs of the weights and parameters of the reward, termination, event, command and action terms."""
    if manager := getattr(env, "reward_manager", None):
        for name in manager.active_terms:
            config = manager.get_term_cfg(name)
            yield attribute_knob(config, "weight", f"reward.{name}.weight", NEXT_STEP, is_real=True)
            yield from _parameter_knobs(config, f"reward.{name}", NEXT_STEP)
    if manager := getattr(env, "termination_manager", None):
        for name in manager.active_terms:
            yield from _parameter_knobs(manager.get_term_cfg(name), f"termination.{name}", NEXT_STEP)
    if manager := getattr(env, "event_manager", None):
        for mode, names in manager.active_terms.items():
            for name in names:
                config = manager.get_term_cfg(name)
                when = _WHEN_BY_EVENT_MODE.get(mode, NEXT_STEP)
                yield from _parameter_knobs(config, f"event.{name}", when)
                if mode == "interval":
                    yield attribute_knob(config, "interval_range_s", f"event.{name}.interval_range_s", when, low=0)
    for name, term in manager_terms(env, "command_manager").items():
        yield from config_knobs(term, f"command.{name}", NEXT_COMMAND)
    for name, term in manager_terms(env, "action_manager").items():
        yield from config_knobs(term, f"action.{name}", skipped=["clip"])  # A step only checks that it is set.
        if is_tensor(getattr(term, "_scale", None)):
            yield _scale_factor_knob(term, f"action.{name}.scale_factor")


def config_knobs(
    owner: Any, prefix: str, takes_effect: str | None = None, skipped: Iterable[str] = ()
) -> Iterator[Knob]:
    """Make knobs of the fields of `owner.cfg`. If the owner copied one to an attribute of that name, both are set."""
    usage = usage_of(owner)
    hidden = tuple(f"{prefix}.{key}." for key in (*skipped, *_NOT_SETTINGS))
    for knob in knobs_in_config(owner.cfg, "cfg", prefix, usage, takes_effect):
        if f"{knob.name}.".startswith(hidden):
            continue
        key = knob.name.removeprefix(f"{prefix}.")
        copies = []
        for attribute in (key, f"_{key}"):
            when = usage.when("self", attribute)
            if (
                to_knob_value(vars(owner).get(attribute)) == knob.read()
                and when != NEVER
                and not usage.is_state(attribute)
            ):
                copies.append(attribute_knob(owner, attribute, knob.name, takes_effect or when))
        yield link_knobs([*copies, knob])


def _parameter_knobs(config: Any, prefix: str, takes_effect: str) -> Iterator[Knob]:
    for key in config.params:
        yield from walk(
            config.params, key, f"{prefix}.{key}", NEVER if ignores_parameter(config.func, key) else takes_effect
        )


def _scale_factor_knob(term: Any, name: str) -> Knob:
    """Make a knob that multiplies the scale of an action, for one whose scale differs by joint."""
    start_scale = term._scale
    factor = 1.0

    def put(value: float) -> None:
        nonlocal factor
        term._scale = start_scale * value
        factor = value

    return Knob(name, lambda: factor, put, NEXT_STEP)
