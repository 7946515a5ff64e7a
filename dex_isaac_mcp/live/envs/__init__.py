"""An adapter for each kind of env. docs/reference/python.md says how to add one."""

from typing import Any

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs.base import EnvAdapter


def adapter_for(env: Any) -> EnvAdapter:
    """Choose an env's adapter by the packages that its classes come from, so that none has to be imported to tell."""
    if isinstance(env, EnvAdapter):
        return env
    while "skrl" in packages_of(env):
        env = env._env
    inner = getattr(env, "unwrapped", env)
    packages = packages_of(inner)
    if hasattr(inner, "possible_agents"):
        raise UnsupportedError("a multi-agent env cannot be steered", "Train it without wrap.")
    if "mjlab" in packages:
        from dex_isaac_mcp.live.envs.mjlab import Mjlab

        return Mjlab(inner)
    if "isaaclab" in packages:
        from dex_isaac_mcp.live.envs.isaac_lab import IsaacLab

        return IsaacLab(inner)
    if "gymnasium" in packages:
        from dex_isaac_mcp.live.envs.gymnasium import GymnasiumAdapter

        return GymnasiumAdapter(env)
    hint = "It takes the envs of Isaac Lab, mjlab and Gymnasium, or an EnvAdapter: see docs/reference/python.md."
    raise UnsupportedError(f"wrap has no adapter for {type(env).__name__}", hint)


def packages_of(instance: object) -> set[str]:
    """The top-level packages that define an object's class and its base classes."""
    return {cls.__module__.partition(".")[0] for cls in type(instance).__mro__}
