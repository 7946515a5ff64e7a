"""The daemon's robot as an env, on whichever engine is up."""

import atexit
import math
import os
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.errors import ProtocolError, join_names, short_repr
from dex_isaac_mcp.gym import plain
from dex_isaac_mcp.gym.actions import check, refuse_before_reset
from dex_isaac_mcp.gym.errors import BadActionError, BadSettingError, EnvGoneError, ResetNeededError, ServerFullError
from dex_isaac_mcp.protocol import Client, address

_SNAPSHOT = "gym"
_GAINS = ("stiffness", "damping", "effort", "velocity")


class RobotEnv(gymnasium.Env[Any, Any]):
    """An action is a target for each driven joint: -1 is its lower limit and 1 its upper, or ∓π if it has none.

    It is held for `decimation` physics steps. The reward is 0, and no episode ends by itself. `reset` and `close` put
    back the state that the first reset found, and keep the live gains.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30, "exclusive": True}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, decimation: int = 4, width: int = 640, height: int = 480
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise BadSettingError(f"render_mode is {short_repr(render_mode)}", "The robot is drawn as 'rgb_array'.")
        self.render_mode, self._decimation = render_mode, _whole("decimation", decimation, 1, limits.STEPS)
        self._size = {k: _whole(k, v, 16, limits.PICTURE_PIXELS) for k, v in (("width", width), ("height", height))}
        with ExitStack() as held:
            self._daemon = held.enter_context(Client())
            _take_robot(held, self._daemon)
            status, state = self._daemon.call("status"), self._daemon.call("get_joint_state")
            self._scene, self._dt = self._scene_of(state, self._props()), status["dt"]
            self._held = held.pop_all()
        joints, driven, props, *_ = self._scene
        self.metadata = {**self.metadata, "render_fps": 1 / (self._dt * decimation), "robot": status["robot"]}
        self.metadata |= {"engine": status["engine"], "joints": joints, "driven": driven, "props": props}
        bounds = zip(state["driven_lower"], state["driven_upper"], strict=True)
        self._lower, self._upper = np.array([_range(*pair) for pair in bounds]).reshape(-1, 2).T
        self.metadata |= {"lower": self._lower.tolist(), "upper": self._upper.tolist()}
        shapes: dict[str, tuple[int, ...]] = {"joint_pos": (len(joints),), "joint_vel": (len(joints),)}
        shapes |= {"root_pos": (3,), "root_rot": (4,)}
        shapes |= {"prop_pos": (len(props), 3), "prop_rot": (len(props), 4)} if props else {}
        self.observation_space = spaces.Dict({key: spaces.Box(-np.inf, np.inf, each) for key, each in shapes.items()})
        self.action_space = spaces.Box(-1, 1, (len(driven),))
        self._is_closed, self._owner = False, os.getpid()
        self._steps: int | None = None  # The daemon's count as this env left it, or None before the first reset.
        atexit.register(_close_if_alive, weakref.ref(self))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._is_closed:
            raise EnvGoneError("the env has been closed", "Make a new one.")
        if options:
            raise BadSettingError(
                f"the robot takes no options, such as {join_names(map(str, options))}", "Leave them out."
            )
        if self._steps is None:
            self._daemon.call("pause")
            self._steps = self._daemon.call("snapshot", name=_SNAPSHOT)["steps"]
        else:
            self._go_back()
        return self._observe(), {"sim_time": self._steps * self._dt}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._steps is None:
            refuse_before_reset(action)
        check(self.action_space, action)
        if np.isnan(unit := (np.clip(np.asarray(action, float), -1, 1) + 1) / 2).any():
            raise BadActionError("the action has a NaN in it", "Give a number from -1 to 1 for each driven joint.")
        self._observe()  # It notices another robot, or other props.
        if self._daemon.call("status")["steps"] != self._steps:
            raise ResetNeededError("something else has stepped, reset or reloaded the simulator", "Call reset.")
        targets = np.clip(self._lower + unit * (self._upper - self._lower), self._lower, self._upper)
        self._daemon.call("set_targets", positions=dict(zip(self.metadata["driven"], targets, strict=True)))
        stepped = self._daemon.call("step", n=self._decimation)
        self._steps = stepped["steps"]
        return self._observe(), 0.0, False, False, {"sim_time": stepped["sim_time"]}

    def render(self) -> Any:
        return plain.from_png(self._daemon.call("capture", **self._size)["png_base64"]) if self.render_mode else None

    def close(self) -> None:
        """What something else has moved since is left as it is."""
        with self._held, suppress(ProtocolError, EnvGoneError):
            status = {} if self._steps is None else self._daemon.call("status")
            if status and (status["steps"] == self._steps or "diverged" in status):
                self._go_back()
        self._steps, self._is_closed = None, True

    def __del__(self) -> None:
        """A script that forgets to close would leave its last pose as the next one's start."""
        if vars(self).get("_owner") == os.getpid() and not self._is_closed:
            self.close()

    def _go_back(self) -> None:
        status = self._daemon.call("status")
        if "diverged" not in status:
            self._observe()  # A restore would take away a prop that has been added.
        try:
            self._steps = self._daemon.call("restore", name=_SNAPSHOT)["steps"]
        except ProtocolError as error:
            if error.code != "not_found":
                raise
            raise EnvGoneError("the robot has been reloaded", "Close this env, and make a new one.") from None
        restored = self._daemon.call("status")
        live = {name: status["params"][name] for name in _GAINS if status["params"][name] != restored["params"][name]}
        by_joint = {k: v if isinstance(v, dict) else dict.fromkeys(status["driven"], v) for k, v in live.items()}
        if by_joint:
            self._daemon.call("set_params", **by_joint)
        if status["couplings"] != restored["couplings"]:
            self._daemon.call("set_coupling", ratios={each["follower"]: each["ratio"] for each in status["couplings"]})

    def _observe(self) -> dict[str, Any]:
        state, props = self._daemon.call("get_joint_state"), self._props()
        if self._scene_of(state, props) != self._scene:
            raise EnvGoneError("the robot or its props have changed", "Close this env, and make a new one.")
        values = {"joint_pos": state["pos"], "joint_vel": state["vel"], **state}
        values |= {f"prop_{key}": [prop[key] for prop in props] for key in ("pos", "rot")}
        return {key: np.array(values[key], np.float32) for key in self.observation_space.spaces}  # type: ignore[attr-defined]

    def _props(self) -> list[dict[str, Any]]:
        try:
            return list(self._daemon.call("list_objects")["objects"])
        except ProtocolError as error:
            if error.code != "unsupported":
                raise
            return []

    @staticmethod
    def _scene_of(state: dict[str, Any], props: list[dict[str, Any]]) -> list[list[Any]]:
        names = [state["names"], state["driven_names"], [prop["name"] for prop in props]]
        return [*names, state["driven_lower"], state["driven_upper"]]


def _close_if_alive(reference: "weakref.ref[RobotEnv]") -> None:
    if env := reference():
        env.__del__()


def _take_robot(held: ExitStack, daemon: Client) -> None:
    lock = held.enter_context((address.run_folder(daemon.path) / "env.lock").open("a+"))
    if not try_lock(lock.fileno()):
        lock.seek(0)
        hint = "Close that env, or end that process. A server frees an abandoned one after its --idle-seconds."
        raise ServerFullError(f"an env in process {lock.read()} has the daemon's one robot", hint)
    lock.truncate(0)
    print(os.getpid(), end="", file=lock, flush=True)


def _range(lower: float | None, upper: float | None) -> tuple[float, float]:
    if lower is None:
        lower = -math.pi if upper is None else upper - math.tau
    return lower, lower + math.tau if upper is None else upper


def _whole(name: str, value: Any, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise BadSettingError(f"{name} is {short_repr(value)}", f"Give a whole number from {low} to {high:,}.")
    return value
