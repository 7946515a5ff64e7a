"""A worker's side of the `env_*` tools. Results are short: a large array goes to a file."""

import json
import os
import sys
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.errors import short_repr
from dex_isaac_mcp.gym import plain
from dex_isaac_mcp.gym.actions import from_json
from dex_isaac_mcp.gym.codec import as_array
from dex_isaac_mcp.gym.errors import NotSupportedError, ResetNeededError, as_env_error
from dex_isaac_mcp.gym.making import make_drawn_env
from dex_isaac_mcp.gym_tools.tools import Control, Make, Step, View

_MOST_SHOWN = 128
_DULL = ("render_modes", "render_fps", "exclusive")


class ForAgent:
    def __init__(self) -> None:
        self._env: Any = None

    def answer(self, verb: str, body: bytes) -> bytes:
        given = json.loads(body)
        if verb == "make":
            view = self._make(Make.from_json(given["args"]), given["name"], given["cwd"], Path(given["folder"]))
        elif verb == "step":
            view = self._step(Step.from_json(given))
        else:
            view = self._control(Control.from_json(given))
        return json.dumps(dump(view)).encode()

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _make(self, command: Make, name: str, cwd: str, folder: Path) -> View:
        os.chdir(cwd)
        sys.path.insert(0, cwd)
        self._name, self._folder = name, folder
        self._env = env = make_drawn_env(command.env_id, command.kwargs)
        about = {key: value for key, value in env.metadata.items() if key not in _DULL}
        return self._reset(
            command.seed,
            None,
            action_space=" ".join(short_repr(env.action_space, 600).split()),
            observation_space=" ".join(short_repr(env.observation_space, 600).split()),
            metadata=self._short(about, "metadata"),
        )

    def _control(self, command: Control) -> View:
        if command.action == "reset":
            return self._reset(command.seed, command.options or None)
        self._require_drawing()
        return View(self._name, self._steps, **self._picture())

    def _reset(self, seed: int | None, options: Any, **more: Any) -> View:
        observation, info = self._env.reset(seed=seed, options=options)
        if seed is not None:
            self._env.action_space.seed(seed)
        self._steps, self._return, self._is_over = 0, 0.0, False
        return self._view(observation, info, **more)

    def _step(self, command: Step) -> View:
        if self._is_over:
            raise ResetNeededError("the episode has ended", "Call env_control with action=reset.")
        if command.look:
            self._require_drawing()
        space, earned = self._env.action_space, 0.0
        for _ in range(command.repeat):
            action = space.sample() if command.action is None else from_json(space, command.action)
            observation, reward, terminated, truncated, info = self._env.step(action)
            self._steps, self._return, earned = self._steps + 1, self._return + float(reward), earned + float(reward)
            if terminated or truncated:
                self._is_over = True
                break
        more: dict[str, Any] = {"terminated": bool(terminated), "truncated": bool(truncated)}
        try:
            more |= self._picture() if command.look else {}
        except Exception as error:
            more["warnings"] = [f"It has stepped, but there is no picture: {as_env_error(error)}"]
        more |= {"action": self._short(action, "action")} if command.action is None else {}
        return self._view(observation, info, reward=_number(earned), episode_return=_number(self._return), **more)

    def _view(self, observation: Any, info: Any, **more: Any) -> View:
        seen = {"observation": self._short(observation, "observation"), "info": self._short(info, "info")}
        return View(self._name, self._steps, **seen, **more)

    def _require_drawing(self) -> None:
        if not self._env.render_mode:
            raise NotSupportedError("this env draws nothing", "Go by its observation.")

    def _picture(self) -> dict[str, Any]:
        drawn = self._env.render()
        return {"text": drawn} if isinstance(drawn, str) else {"png_base64": plain.to_png(drawn)}

    def _short(self, value: Any, where: str) -> Any:
        if isinstance(value, Mapping):
            return {str(key): self._short(item, f"{where}-{n}") for n, (key, item) in enumerate(value.items())}
        if isinstance(value, tuple | list) and len(value) > _MOST_SHOWN and all(isinstance(x, Real) for x in value):
            value = np.array(value)
        if isinstance(value, tuple | list):
            return [self._short(item, f"{where}-{n}") for n, item in enumerate(value)]
        if isinstance(value, float):
            return _number(value)
        if not hasattr(value, "__array__") or (array := as_array(value)).dtype.kind not in "fiub":
            return plain.to_json(value, str)
        if array.size <= _MOST_SHOWN:
            return self._short(array.tolist(), where)
        with atomic_write(path := self._folder / f"{self._name}-{where}.npy") as partial:
            np.save(partial, array)
        extremes = {"min": _number(float(array.min())), "max": _number(float(array.max()))}
        return {"shape": array.shape, "dtype": str(array.dtype), **extremes, "path": str(path)}


def _number(value: float) -> Any:
    """To float32's seven digits. JSON has no NaN or infinity, so those are text."""
    return plain.to_json(significant(value, 7), str)
