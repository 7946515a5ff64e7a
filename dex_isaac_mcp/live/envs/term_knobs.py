"""The knobs in the managers of an Isaac Lab or mjlab env. Each manager has its own copy of the env's config."""

from collections.abc import Iterable, Iterator
from typing import Any

from dex_isaac_mcp.live.arrays import is_tensor
from dex_isaac_mcp.live.knobs import NEVER, NEXT_RESET, NEXT_STEP, Knob, attribute_knob, plain, together, walk
from dex_isaac_mcp.live.usage import config_below, ignores, usage_of

_EVENTS = {"reset": NEXT_RESET, "interval": "when the event next fires", "startup": NEVER, "prestartup": NEVER}
_NO_SETTINGS = ("viz", "debug_vis")
_RESAMPLED = "when each env's command is next drawn"


def term_knobs(env: Any) -> Iterator[Knob]:
    if manager := getattr(env, "reward_manager", None):
        for name in manager.active_terms:
            config = manager.get_term_cfg(name)
            yield attribute_knob(config, "weight", f"reward.{name}.weight", NEXT_STEP, is_real=True)
            yield from _parameters(config, f"reward.{name}", NEXT_STEP)
    if manager := getattr(env, "termination_manager", None):
        for name in manager.active_terms:
            yield from _parameters(manager.get_term_cfg(name), f"termination.{name}", NEXT_STEP)
    if manager := getattr(env, "event_manager", None):
        for mode, names in manager.active_terms.items():
            for name in names:
                config, when = manager.get_term_cfg(name), _EVENTS.get(mode, NEXT_STEP)
                yield from _parameters(config, f"event.{name}", when)
                if mode == "interval":
                    yield attribute_knob(config, "interval_range_s", f"event.{name}.interval_range_s", when, low=0)
    for name, term in getattr(getattr(env, "command_manager", None), "_terms", {}).items():
        yield from config_knobs(term, f"command.{name}", _RESAMPLED)
    for name, term in getattr(getattr(env, "action_manager", None), "_terms", {}).items():
        yield from config_knobs(term, f"action.{name}", skipped=["clip"])  # A step only asks if there is one.
        if is_tensor(getattr(term, "_scale", None)):
            yield _scale_factor(term, f"action.{name}.scale_factor")


def config_knobs(
    owner: Any, prefix: str, takes_effect: str | None = None, skipped: Iterable[str] = ()
) -> Iterator[Knob]:
    """What is in the `cfg` of `owner`. Where that made a copy of the same name at its start, both are set."""
    usage, config, hidden = usage_of(owner), owner.cfg, tuple(f"{prefix}.{key}." for key in (*skipped, *_NO_SETTINGS))
    for knob in config_below(config, "cfg", prefix, usage, takes_effect):
        if f"{knob.name}.".startswith(hidden):
            continue
        key = knob.name.removeprefix(f"{prefix}.")
        copies = [each for each in (key, f"_{key}") if plain(vars(owner).get(each)) == knob.read()]
        copies = [each for each in copies if usage.when("self", each) != NEVER and not usage.is_state(each)]
        held = [attribute_knob(owner, each, knob.name, takes_effect or usage.when("self", each)) for each in copies]
        yield together([*held, knob])


def _parameters(config: Any, prefix: str, takes_effect: str) -> Iterator[Knob]:
    for key in config.params:
        yield from walk(config.params, key, f"{prefix}.{key}", NEVER if ignores(config.func, key) else takes_effect)


def _scale_factor(term: Any, name: str) -> Knob:
    """For an action whose scale differs by joint."""
    start, factor = term._scale, [1.0]

    def put(value: float) -> None:
        term._scale, factor[0] = start * value, value

    return Knob(name, lambda: factor[0], put, NEXT_STEP)
