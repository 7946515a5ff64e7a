"""The adapter for any Gymnasium env, alone or as a vector env."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.live.envs.base import EnvAdapter, Probe
from dex_isaac_mcp.live.knobs import NEVER, NEXT_STEP, Knob, attribute_knob, config_keys, link_knobs, walk
from dex_isaac_mcp.live.usage import knobs_in_config, usage_of
from dex_isaac_mcp.media.clip import Frame
from dex_isaac_mcp.tasks.added_rewards import AddedTerm, describe_error

_NOT_SETTINGS = ("metadata", "spec", "num_envs", "frame_skip", "dt", "tau", "step_dt")
_NOT_RECOMPUTED = ", but anything that the env computed from it at the start is not recomputed"


class GymnasiumAdapter(EnvAdapter):
    """Finds knobs among the env's attributes, and joints and pictures in its MuJoCo model if it has one.

    Args:
        members: The single envs inside a vector env. By default they are its `envs`, or the env itself.
    """

    name = "gymnasium"

    def __init__(self, env: Any, members: Sequence[Any] | None = None) -> None:
        inner = getattr(env, "unwrapped", env)
        self.resets_itself = hasattr(env, "num_envs")
        self._members = [member.unwrapped for member in members or getattr(inner, "envs", [inner])]
        self._added: dict[str, AddedTerm] = {}
        first = self._members[0]
        fps = first.metadata.get("render_fps")
        seconds = next(filter(None, (getattr(first, name, None) for name in ("step_dt", "dt", "tau"))), None)
        self._notes = [] if seconds else [f"A step is assumed to last 1/{fps} s, from the env's render_fps."]
        super().__init__(env, getattr(env, "num_envs", 1), seconds or (fps and 1 / fps))
        self._is_batched = len(self._members) < self.num_envs
        self._is_mujoco = type(getattr(first, "model", None)).__name__ == "MjModel"
        default_mode = "NextStep" if isinstance(inner, VectorEnv) else "SameStep"
        autoreset_mode = str(getattr(env, "metadata", {}).get("autoreset_mode", default_mode))
        self.idle_steps = 1 if self.resets_itself and "NEXT" in autoreset_mode.upper() else 0
        self._were_done = False
        self.absent["reward terms"] = (
            "A Gymnasium env gives only its total reward. live_metrics has whatever it puts in `info`."
        )
        if not self._is_mujoco:
            self.absent["joints"] = "Only MuJoCo envs expose their joints, so live_diagnose checks just the actions."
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
            by_member = [{knob.name: knob for knob in _attribute_knobs(member)} for member in self._members]
            for name in by_member[0]:
                yield link_knobs([knobs[name] for knobs in by_member if name in knobs])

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
            qpos_indices, dof_indices = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
            probe.labels["joint_names"] = [model.joint(joint).name or f"joint_{joint}" for joint in joints]
            probe.labels["effort_limit"] = effort_limits(model)[joints]
            if not model.actuator_trntype.any():  # Every actuator drives a joint.
                probe.labels["action_names"] = [model.joint(joint).name for joint in model.actuator_trnid[:, 0]]
            probe.signals["joint_pos"] = lambda: data.qpos[qpos_indices]
            probe.signals["joint_vel"] = lambda: data.qvel[dof_indices]
            probe.signals["torque"] = lambda: data.qfrc_actuator[dof_indices]
            if (base := floating_base(model)) is not None:
                probe.signals["tilt"] = lambda: np.arccos(np.clip(data.xmat[base, 8], -1, 1))
                probe.signals["height"] = lambda: data.xpos[base, 2]
                probe.signals["base_xy"] = lambda: data.xpos[base, :2]
        return probe

    def camera(self, index: int) -> Callable[[], Frame]:
        """A MuJoCo env gives its shapes: its own renderer needs OpenGL, and can abort the process if there is none."""
        if "pictures" in self.absent:
            raise self.unsupported("pictures")
        env = self._members[0 if self._is_batched else index]
        if self._is_mujoco:
            from dex_isaac_mcp.live.envs.mujoco_model import MujocoScene

            return MujocoScene(env.model, lambda: (env.data.xpos, env.data.xmat), np.zeros(3)).view

        def take_picture() -> Frame:
            picture = _render(env)
            return np.asarray(picture[index] if self._is_batched else picture)

        return take_picture

    def add_reward(self, term: AddedTerm) -> Knob:
        if "added rewards" in self.absent:
            raise self.unsupported("added rewards")
        try_term(term, self._members[0], self.num_envs if self._is_batched else 1)
        self._added[term.name] = term
        return attribute_knob(term, "weight", f"reward.{term.name}.weight", NEXT_STEP)

    def with_added_rewards(self, result: Any) -> Any:
        observation, reward, terminated, truncated, info = result
        for name, term in self._added.items():
            if term.weight:
                part = term.weight * np.ravel([term.value(member, 0.0) for member in self._members])
                if self.resets_itself:  # The envs that this step has reset are in their next episode, so get nothing.
                    part = np.where(self._were_done if self.idle_steps else terminated | truncated, 0, part)
                reward = reward + (part if self.resets_itself else float(part[0]))
                info.get("log", info)[f"Step_Reward/{name}"] = float(part.mean())
        self._were_done = terminated | truncated
        return observation, reward, terminated, truncated, info


def _render(env: Any) -> Any:
    """Have an env draw itself. The envs inside it get the render mode too, because it may leave the drawing to them."""
    modes = [(inner, inner.render_mode) for inner in _env_and_inner_envs(env)]
    try:
        for inner, _ in modes:
            inner.render_mode = "rgb_array"
        picture = env.render()
    except NotImplementedError:
        picture = None
    finally:
        for inner, mode in modes:
            inner.render_mode = mode
    if np.ndim(picture) < 2:
        hint = 'Make it, and any env inside it, with render_mode="rgb_array", and let its render() return the picture.'
        raise UnsupportedError(f"{type(env).__name__}.render() gave no picture", hint)
    return picture


def _env_and_inner_envs(env: Any) -> list[Any]:
    found = [env]
    for holder in found:  # The list grows as the loop runs.
        held = [value.unwrapped for value in vars(holder).values() if isinstance(value, Env)]
        found += [inner for inner in held if not any(inner is known for known in found)]
    return found


def try_term(term: AddedTerm, env: Any, count: int = 1, is_batched: bool = False) -> None:
    """Call a new reward term once, and raise unless it gives one finite number, or an array of `count` of them."""
    try:
        value = term.function(env)
        numbers = np.asarray(value)
    except (Exception, SystemExit) as error:
        raise term.refusal(f"raised {describe_error(error, inspect.getfile(term.function))}") from None
    shape = (count,) if count > 1 or is_batched else ()
    if numbers.dtype.kind not in "fiub" or numbers.shape != shape or not math.isfinite(numbers.sum()):
        raise term.refusal(f"gave {str(value)[:80]}")


def _attribute_knobs(env: Any) -> Iterator[Knob]:
    """Make knobs of the attributes that the env keeps reading and never assigns to, and of its configs' fields."""
    usage = usage_of(env)
    for key, value in list(vars(env).items()):
        when = usage.when("self", key)
        if key in _NOT_SETTINGS or usage.is_state(key) or when == NEVER:
            continue
        name = f"env.{key.lstrip('_')}"
        if isinstance(value, bool) and usage.shapes_observations(key):  # It may change their size.
            continue
        if isinstance(value, dict) or not config_keys(value):
            if usage.is_read_at_start("self", key):
                when += _NOT_RECOMPUTED
            yield from walk(env, key, name, when)
        else:
            yield from knobs_in_config(value, key, name, usage)
