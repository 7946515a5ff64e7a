"""Any Gymnasium env, alone or as a vector env."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs.base import EnvAdapter, Probe
from dex_isaac_mcp.live.knobs import NEVER, NEXT_STEP, Knob, attribute_knob, keys_of, together, walk
from dex_isaac_mcp.live.usage import config_below, usage_of
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, described

_NO_SETTINGS = ("metadata", "spec", "num_envs", "frame_skip", "dt", "tau", "step_dt")
_DERIVED = "; what the env worked out from it at its start stays as it was"


class Gymnasium(EnvAdapter):
    """`members` are the single envs, where they are in this process."""

    name = "gymnasium"

    def __init__(self, env: Any, members: Sequence[Any] | None = None) -> None:
        inner = getattr(env, "unwrapped", env)
        self.resets_itself = hasattr(env, "num_envs")
        self._members = [each.unwrapped for each in members or getattr(inner, "envs", [inner])]
        self._added: dict[str, AddedTerm] = {}
        first, fps = self._members[0], self._members[0].metadata.get("render_fps")
        seconds = next(filter(None, (getattr(first, name, None) for name in ("step_dt", "dt", "tau"))), None)
        self._notes = [] if seconds else [f"A step is taken to last 1/{fps} s, as the env's render_fps has it."]
        super().__init__(env, getattr(env, "num_envs", 1), seconds or (fps and 1 / fps))
        self._is_batched = len(self._members) < self.num_envs
        self._is_mujoco = type(getattr(first, "model", None)).__name__ == "MjModel"
        mode = str(getattr(env, "metadata", {}).get("autoreset_mode", "NEXT" * isinstance(inner, VectorEnv)))
        self.idle_steps, self._were_done = int(self.resets_itself and "NEXT" in mode.upper()), False
        self.absent["reward terms"] = "Gymnasium gives only the sum; live_metrics has what the env puts in `info`."
        if not self._is_mujoco:
            self.absent["joints"] = "Only MuJoCo envs name theirs. A diagnosis reads the actions."
            if "rgb_array" not in first.metadata.get("render_modes", ()):
                self.absent["pictures"] = "The env has no rgb_array render mode."
        if hasattr(inner, "processes"):
            reason = "The envs of an AsyncVectorEnv are in other processes. Use a SyncVectorEnv."
            self.absent |= dict.fromkeys(("env knobs", "joints", "pictures", "added rewards"), reason)

    def outcome(self, result: Any) -> tuple[Any, Any, Any, Mapping[str, Any] | None]:
        _, reward, terminated, truncated, info = result
        return reward, terminated, truncated, info["log"] if isinstance(info.get("log"), dict) else info

    def knobs(self) -> Iterator[Knob]:
        if "env knobs" not in self.absent:
            by_member = [{knob.name: knob for knob in _settings(each)} for each in self._members]
            yield from (together([each[name] for each in by_member if name in each]) for name in by_member[0])

    def probe(self, index: int) -> Probe:
        space = getattr(self.env, "single_action_space", None) or self.env.action_space
        probe = Probe({"notes": self._notes}, {})
        if not hasattr(space, "high"):
            probe.labels["is_discrete"] = True
        elif np.array_equal(space.high, -space.low):
            probe.labels["action_limit"] = space.high.ravel()
        if self._is_mujoco:
            from dex_isaac_mcp.live.envs.mujoco_model import effort_limits, floating_base

            model, data = self._members[index].model, self._members[index].data
            joints = np.flatnonzero(model.jnt_type >= 2)  # Slides and hinges.
            places, speeds = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
            probe.labels["joint_names"] = [model.joint(each).name or f"joint_{each}" for each in joints]
            probe.labels["effort_limit"] = effort_limits(model)[joints]
            if not model.actuator_trntype.any():
                probe.labels["action_names"] = [model.joint(each).name for each in model.actuator_trnid[:, 0]]
            probe.signals["joint_pos"] = lambda: data.qpos[places]
            probe.signals["joint_vel"] = lambda: data.qvel[speeds]
            probe.signals["torque"] = lambda: data.qfrc_actuator[speeds]
            if (base := floating_base(model)) is not None:
                probe.signals["tilt"] = lambda: np.arccos(np.clip(data.xmat[base, 8], -1, 1))
                probe.signals["height"] = lambda: data.xpos[base, 2]
                probe.signals["base_xy"] = lambda: data.xpos[base, :2]
        return probe

    def camera(self, index: int) -> Callable[[], Frame]:
        """MuJoCo's own renderer needs OpenGL, and can abort the process where there is none."""
        if "pictures" in self.absent:
            raise self.lacks("pictures")
        env = self._members[0 if self._is_batched else index]
        if self._is_mujoco:
            from dex_isaac_mcp.live.envs.mujoco_model import MujocoScene

            return MujocoScene(env.model, lambda: (env.data.xpos, env.data.xmat), np.zeros(3)).view

        def look() -> Frame:
            picture = _rendered(env)
            return np.asarray(picture[index] if self._is_batched else picture)

        return look

    def add_reward(self, term: AddedTerm) -> Knob:
        if "added rewards" in self.absent:
            raise self.lacks("added rewards")
        try_term(term, self._members[0], self.num_envs if self._is_batched else 1)
        self._added[term.name] = term
        return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def with_added_rewards(self, result: Any) -> Any:
        observation, reward, terminated, truncated, info = result
        for name, term in self._added.items():
            if term.weight:
                part = term.weight * np.ravel([term.value(each, 0.0) for each in self._members])
                if self.resets_itself:  # This step has reset some, which are in their next episode.
                    part = np.where(self._were_done if self.idle_steps else terminated | truncated, 0, part)
                reward = reward + (part if self.resets_itself else float(part[0]))
                info.get("log", info)[f"Step_Reward/{name}"] = float(part.mean())
        self._were_done = terminated | truncated
        return observation, reward, terminated, truncated, info


def _rendered(env: Any) -> Any:
    """The mode is set on the envs that it holds too: one that is built around another lets that one draw."""
    modes = [(each, each.render_mode) for each in _with_held_envs(env)]
    try:
        for each, _ in modes:
            each.render_mode = "rgb_array"
        picture = env.render()
    except NotImplementedError:
        picture = None
    finally:
        for each, mode in modes:
            each.render_mode = mode
    if np.ndim(picture) < 2:
        hint = 'Make it, and any env inside it, with render_mode="rgb_array", and let its render() return the picture.'
        raise UnsupportedError(f"{type(env).__name__}.render() gave no picture", hint)
    return picture


def _with_held_envs(env: Any) -> list[Any]:
    found = [env]
    for holder in found:  # It grows.
        held = [each.unwrapped for each in vars(holder).values() if isinstance(each, Env)]
        found += [each for each in held if not any(each is known for known in found)]
    return found


def try_term(term: AddedTerm, env: Any, count: int = 1) -> None:
    try:
        tried = np.asarray(value := term.function(env))
    except (Exception, SystemExit) as error:
        raise term.refusal(f"raised {described(error, inspect.getfile(term.function))}") from None
    if tried.dtype.kind not in "fiub" or tried.shape != (count,) * (count > 1) or not math.isfinite(tried.sum()):
        raise term.refusal(f"gave {str(value)[:80]}")


def _settings(env: Any) -> Iterator[Knob]:
    """The numbers that the env goes on reading and never assigns to, also those in a config of its own."""
    usage = usage_of(env)
    for key, value in list(vars(env).items()):
        if key in _NO_SETTINGS or usage.is_state(key) or (when := usage.when("self", key)) == NEVER:
            continue
        name = f"env.{key.lstrip('_')}"
        if isinstance(value, bool) and usage.shapes_observations(key):
            continue
        if isinstance(value, dict) or not keys_of(value):
            yield from walk(env, key, name, when + _DERIVED * usage.is_read_at_start("self", key))
        else:
            yield from config_below(value, key, name, usage)
