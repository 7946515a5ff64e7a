"""An adapter for each RL library's runner. docs/reference/python.md says how to add one."""

from typing import Any

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs import packages_of
from dex_isaac_mcp.live.learners.base import Learner


def learner_for(runner: Any) -> Learner:
    """Choose the adapter for an RL library's runner, trainer or agent."""
    if isinstance(runner, Learner):
        return runner
    packages = packages_of(runner)
    if "rsl_rl" in packages and hasattr(runner, "alg"):
        from dex_isaac_mcp.live.learners.rsl_rl import RslRlLearner

        return RslRlLearner(runner)
    agent = getattr(runner, "agent", None) or getattr(runner, "agents", runner)  # A Runner, a trainer or the agent.
    uses_torch = any(".torch." in f".{cls.__module__}." for cls in type(agent).__mro__)
    if "skrl" in packages and uses_torch:
        from dex_isaac_mcp.live.learners.skrl import SkrlLearner

        if hasattr(agent, "policy"):
            return SkrlLearner(agent)
    hint = (
        "It takes rsl_rl's runners, skrl's torch Runner, trainer or agent, or a Learner: see docs/reference/python.md."
    )
    raise UnsupportedError(f"attach_runner has no adapter for {type(runner).__name__}", hint)
