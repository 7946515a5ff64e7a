"""An adapter for each RL library's runner. docs/reference/python.md says how to add one."""

from typing import Any

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs import packages_of
from dex_isaac_mcp.live.learners.base import Learner


def learner_for(runner: Any) -> Learner:
    if isinstance(runner, Learner):
        return runner
    if "rsl_rl" in (packages := packages_of(runner)) and hasattr(runner, "alg"):
        from dex_isaac_mcp.live.learners.rsl_rl import RslRl

        return RslRl(runner)
    agent = getattr(runner, "agent", None) or getattr(runner, "agents", runner)  # A Runner, a trainer or the agent.
    if "skrl" in packages and ".torch." in "".join(f"{cls.__module__}." for cls in type(agent).__mro__):
        from dex_isaac_mcp.live.learners.skrl import Skrl

        if hasattr(agent, "policy"):
            return Skrl(agent)
    hint = (
        "It takes rsl_rl's runners, skrl's torch Runner, trainer or agent, or a Learner: see docs/reference/python.md."
    )
    raise UnsupportedError(f"attach_runner has no adapter for {type(runner).__name__}", hint)
