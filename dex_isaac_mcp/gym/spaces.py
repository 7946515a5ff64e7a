"""A space as values that the codec can carry, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym.errors import NotSupportedError


def describe(space: Space[Any]) -> dict[str, Any]:
    """The keys are also those that gym-mcp-client reads."""
    if isinstance(space, spaces.Box):
        box = {"type": "Box", "low": space.low, "high": space.high, "shape": space.shape, "dtype": str(space.dtype)}
        # An integer cannot be infinite, so such a Box keeps beside its bounds which of them are.
        return box | ({"bounded": (space.bounded_below, space.bounded_above)} if space.low.dtype.kind in "iu" else {})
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
        return {"type": "Tuple", "spaces": [describe(each) for each in space.spaces]}
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: describe(each) for key, each in space.spaces.items()}}
    hint = "Box, Discrete, MultiBinary, MultiDiscrete, Text, Tuple and Dict can. Wrap the env, or use it locally."
    raise NotSupportedError(f"the space {short_repr(space)} cannot be sent", hint)


def build(described: dict[str, Any]) -> Space[Any]:
    given = {key: value for key, value in described.items() if key != "type"}
    match described["type"]:
        case "Tuple":
            return spaces.Tuple([build(each) for each in given["spaces"]])
        case "Dict":  # From pairs, which keep their order: a mapping would be sorted.
            return spaces.Dict([(key, build(each)) for key, each in given["spaces"].items()])
        case "Discrete":
            if np.dtype(given["dtype"]) == np.int64:  # Before 1.2.2, Gymnasium has no other.
                del given["dtype"]
            return spaces.Discrete(**given)
        case "Box":
            bounded = given.pop("bounded", None)
            box = spaces.Box(**given)
            box.bounded_below, box.bounded_above = bounded or (box.bounded_below, box.bounded_above)
            return box
        case "MultiBinary" | "MultiDiscrete" | "Text" as name:
            built: Space[Any] = getattr(spaces, name)(**given)
            return built
    raise NotSupportedError(f"the server's space {short_repr(described['type'])} is unknown", "Upgrade this client.")
