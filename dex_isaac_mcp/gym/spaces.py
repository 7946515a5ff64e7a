"""Converts a Gymnasium space to values that the codec can carry, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.errors import NotSupportedError


def describe_space(space: Space[Any]) -> dict[str, Any]:
    """Describe a space as a dict. Its keys are also those that gym-mcp-client reads."""
    if isinstance(space, spaces.Box):
        box = {"type": "Box", "low": space.low, "high": space.high, "shape": space.shape, "dtype": str(space.dtype)}
        if space.low.dtype.kind in "iu":  # An integer cannot be infinite, so such a Box marks its open ends apart.
            box["bounded"] = (space.bounded_below, space.bounded_above)
        return box
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "n": space.n}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start, "dtype": str(space.dtype)}
    if isinstance(space, spaces.Text):
        lengths = {"min_length": space.min_length, "max_length": space.max_length}
        return {"type": "Text", **lengths, "charset": "".join(space.character_list)}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [describe_space(subspace) for subspace in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: describe_space(subspace) for key, subspace in space.spaces.items()}}
    hint = (
        "A remote env can have Box, Discrete, MultiBinary, MultiDiscrete, Text, Tuple and Dict spaces. "
        "Wrap the env so that it uses those, or run it locally."
    )
    raise NotSupportedError(f"the space {short_repr(space)} cannot be sent to a client", hint)


def build_space(description: dict[str, Any]) -> Space[Any]:
    """Rebuild a space from the result of `describe_space`."""
    arguments = {key: value for key, value in description.items() if key != "type"}
    match description["type"]:
        case "Tuple":
            return spaces.Tuple([build_space(subspace) for subspace in arguments["spaces"]])
        case "Dict":  # From pairs, which keep their order: a mapping would be sorted.
            return spaces.Dict([(key, build_space(subspace)) for key, subspace in arguments["spaces"].items()])
        case "Discrete":
            if np.dtype(arguments["dtype"]) == np.int64:  # Before 1.2.2, Gymnasium's Discrete takes no dtype.
                del arguments["dtype"]
            return spaces.Discrete(**arguments)
        case "Box":
            bounded = arguments.pop("bounded", None)
            box = spaces.Box(**arguments)
            if bounded:
                box.bounded_below, box.bounded_above = bounded
            return box
        case "MultiBinary" | "MultiDiscrete" | "Text" as name:
            space: Space[Any] = getattr(spaces, name)(**arguments)
            return space
    message = f"the server's env has a {short_repr(description['type'])} space, which this client does not know"
    raise NotSupportedError(message, "Upgrade dex-isaac-mcp on this machine.")
