"""The dialect of the `env_*` tools. Results are kept short: a large array is saved to a file."""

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
from dex_isaac_mcp.gym import plain_json
from dex_isaac_mcp.gym.actions import action_from_json
from dex_isaac_mcp.gym.codec import as_array
from dex_isaac_mcp.gym.errors import NotSupportedError, ResetNeededError, as_env_error
from dex_isaac_mcp.gym.factory import make_renderable_env
from dex_isaac_mcp.gym_tools.tools import Control, EnvResult, Make, StepEnv

_MAX_INLINE_VALUES = 128
_HIDDEN_METADATA = ("render_modes", "render_fps", "exclusive")


class AgentDialect:
    """Holds one env in a worker, and runs `env_make`, `env_step` and `env_control` on it."""

    def __init__(self) -> None:
        self._env: Any = None

    def answer(self, verb: str, body: bytes) -> bytes:
        request = json.loads(body)
        if verb == "make":
            command = Make.from_json(request["args"])
            result = self._make(command, request["name"], request["cwd"], Path(request["folder"]))
        elif verb == "step":
            result = self._step(StepEnv.from_json(request))
        else:
            result = self._control(Control.from_json(request))
        return json.dumps(dump(result)).encode()

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def _make(self, command: Make, name: str, cwd: str, array_folder: Path) -> EnvResult:
        os.chdir(cwd)
        sys.path.insert(0, cwd)
        self._name = name
        self._array_folder = array_folder
        self._env = env = make_renderable_env(command.env_id, command.kwargs)
        metadata = {key: value for key, value in env.metadata.items() if key not in _HIDDEN_METADATA}
        return self._reset(
            command.seed,
            None,
            action_space=" ".join(short_repr(env.action_space, 600).split()),
            observation_space=" ".join(short_repr(env.observation_space, 600).split()),
            metadata=self._summarize(metadata, "metadata"),
        )

    def _control(self, command: Control) -> EnvResult:
        if command.action == "reset":
            return self._reset(command.seed, command.options or None)
        self._require_rendering()
        return EnvResult(self._name, self._steps, **self._render())

    def _reset(self, seed: int | None, options: Any, **fields: Any) -> EnvResult:
        observation, info = self._env.reset(seed=seed, options=options)
        if seed is not None:
            self._env.action_space.seed(seed)
        self._steps = 0
        self._episode_return = 0.0
        self._has_ended = False
        return self._result(observation, info, **fields)

    def _step(self, command: StepEnv) -> EnvResult:
        if self._has_ended:
            raise ResetNeededError("the episode has ended", "Call env_control with action=reset to start another.")
        if command.look:
            self._require_rendering()
        space = self._env.action_space
        total_reward = 0.0
        for _ in range(command.repeat):
            action = space.sample() if command.action is None else action_from_json(space, command.action)
            observation, reward, terminated, truncated, info = self._env.step(action)
            total_reward += float(reward)
            self._episode_return += float(reward)
            self._steps += 1
            if terminated or truncated:
                self._has_ended = True
                break
        fields: dict[str, Any] = {
            "reward": _round_for_json(total_reward),
            "episode_return": _round_for_json(self._episode_return),
            "terminated": bool(terminated),
            "truncated": bool(truncated),
        }
        if command.look:
            try:
                fields.update(self._render())
            except Exception as error:
                fields["warnings"] = [f"The env has stepped, but it could not be rendered: {as_env_error(error)}"]
        if command.action is None:
            fields["action"] = self._summarize(action, "action")
        return self._result(observation, info, **fields)

    def _result(self, observation: Any, info: Any, **fields: Any) -> EnvResult:
        return EnvResult(
            self._name,
            self._steps,
            observation=self._summarize(observation, "observation"),
            info=self._summarize(info, "info"),
            **fields,
        )

    def _require_rendering(self) -> None:
        if not self._env.render_mode:
            hint = "It has neither of the render modes rgb_array and ansi. Use its observation instead."
            raise NotSupportedError("this env cannot make a picture", hint)

    def _render(self) -> dict[str, Any]:
        picture = self._env.render()
        return {"text": picture} if isinstance(picture, str) else {"png_base64": plain_json.to_png(picture)}

    def _summarize(self, value: Any, label: str) -> Any:
        """Convert a value to short JSON. A large array is saved in a file, whose name includes `label`."""
        if isinstance(value, Mapping):
            return {
                str(key): self._summarize(item, f"{label}-{index}") for index, (key, item) in enumerate(value.items())
            }
        if isinstance(value, tuple | list):
            if len(value) <= _MAX_INLINE_VALUES or not all(isinstance(item, Real) for item in value):
                return [self._summarize(item, f"{label}-{index}") for index, item in enumerate(value)]
            value = np.array(value)
        if isinstance(value, float):
            return _round_for_json(value)
        array = as_array(value) if hasattr(value, "__array__") else None
        if array is None or array.dtype.kind not in "fiub":
            return plain_json.to_json(value, str)
        if array.size <= _MAX_INLINE_VALUES:
            return self._summarize(array.tolist(), label)
        path = self._array_folder / f"{self._name}-{label}.npy"
        with atomic_write(path) as partial:
            np.save(partial, array)
        return {
            "shape": array.shape,
            "dtype": str(array.dtype),
            "min": _round_for_json(float(array.min())),
            "max": _round_for_json(float(array.max())),
            "path": str(path),
        }


def _round_for_json(value: float) -> Any:
    """Round to float32's seven digits. JSON has no NaN or infinity, so those become text."""
    return plain_json.to_json(significant(value, 7), str)
