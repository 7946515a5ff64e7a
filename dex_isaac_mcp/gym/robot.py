"""The robot in the simulator daemon as a Gymnasium env, on whichever engine the daemon runs."""

import atexit
import math
import os
import weakref
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from dex_isaac_mcp import limits
from dex_isaac_mcp.core.files import try_lock
from dex_isaac_mcp.errors import ProtocolError, join_names, short_repr
from dex_isaac_mcp.gym import plain_json
from dex_isaac_mcp.gym.actions import check_action, refuse_before_reset
from dex_isaac_mcp.gym.errors import (
    BadActionError,
    BadSettingError,
    EnvGoneError,
    ResetNeededError,
    ServerFullError,
    closed_error,
)
from dex_isaac_mcp.protocol import Client, address

_SNAPSHOT = "gym"
_GAINS = ("stiffness", "damping", "effort", "velocity")
_REMAKE_HINT = "Close this env, and make a new one."


class _SceneLayout(NamedTuple):
    """The names and limits that the spaces are built from. They must not change while an env is open."""

    joints: list[str]
    driven: list[str]
    props: list[str]
    lower: list[float | None]
    upper: list[float | None]

    @classmethod
    def of(cls, joint_state: dict[str, Any], props: list[dict[str, Any]]) -> "_SceneLayout":
        return cls(
            joints=joint_state["names"],
            driven=joint_state["driven_names"],
            props=[prop["name"] for prop in props],
            lower=joint_state["driven_lower"],
            upper=joint_state["driven_upper"],
        )

    def observation_space(self) -> spaces.Dict:
        shapes: dict[str, tuple[int, ...]] = {
            "joint_pos": (len(self.joints),),
            "joint_vel": (len(self.joints),),
            "root_pos": (3,),
            "root_rot": (4,),
        }
        if self.props:
            shapes["prop_pos"] = (len(self.props), 3)
            shapes["prop_rot"] = (len(self.props), 4)
        return spaces.Dict({key: spaces.Box(-np.inf, np.inf, shape) for key, shape in shapes.items()})


class RobotEnv(gymnasium.Env[Any, Any]):
    """Drives the daemon's robot by position targets.

    An action has one number for each driven joint: -1 is its lower limit and 1 its upper, or -π and π if it has none.
    The reward is 0, and no episode ends by itself. `reset` and `close` restore the state that the first reset found,
    but keep the current gains.

    Args:
        decimation: The number of physics steps for which an action is held.
        width: The width of a rendered picture, in pixels.
        height: Its height, in pixels.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30, "exclusive": True}  # noqa: RUF012

    def __init__(
        self, render_mode: str | None = None, decimation: int = 4, width: int = 640, height: int = 480
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            message = f"the robot's env has no render mode {short_repr(render_mode)}"
            raise BadSettingError(message, "Use 'rgb_array', or leave render_mode out.")
        self.render_mode = render_mode
        self._decimation = _require_integer("decimation", decimation, 1, limits.STEPS)
        self._width = _require_integer("width", width, 16, limits.PICTURE_PIXELS)
        self._height = _require_integer("height", height, 16, limits.PICTURE_PIXELS)
        with ExitStack() as resources:
            self._daemon = resources.enter_context(Client())
            _lock_robot(resources, self._daemon)
            status = self._daemon.call("status")
            self._layout = layout = _SceneLayout.of(self._daemon.call("get_joint_state"), self._list_props())
            self._resources = resources.pop_all()
        self._dt = status["dt"]
        ranges = [_target_range(lower, upper) for lower, upper in zip(layout.lower, layout.upper, strict=True)]
        self._lower, self._upper = np.array(ranges).reshape(-1, 2).T
        self.metadata = {
            **self.metadata,
            "render_fps": 1 / (self._dt * decimation),
            "robot": status["robot"],
            "engine": status["engine"],
            "joints": layout.joints,
            "driven": layout.driven,
            "props": layout.props,
            "lower": self._lower.tolist(),
            "upper": self._upper.tolist(),
        }
        self.observation_space = layout.observation_space()
        self.action_space = spaces.Box(-1, 1, (len(layout.driven),))
        self._is_closed = False
        self._owner_pid = os.getpid()
        self._steps: int | None = None  # The daemon's step count as this env left it, or None before the first reset.
        atexit.register(_close_if_alive, weakref.ref(self))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._is_closed:
            raise closed_error()
        if options:
            message = f"the robot's env takes no reset options, such as {join_names(map(str, options))}"
            raise BadSettingError(message, "Leave them out.")
        self._daemon.call("status")  # After a reload, any other command would be refused.
        if self._steps is None:
            self._daemon.call("pause")
            self._steps = self._daemon.call("snapshot", name=_SNAPSHOT)["steps"]
        else:
            self._restore_start()
        return self._observe(), {"sim_time": self._steps * self._dt}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._steps is None:
            refuse_before_reset(action)
        check_action(self.action_space, action)
        fraction = (np.clip(np.asarray(action, float), -1, 1) + 1) / 2
        if np.isnan(fraction).any():
            raise BadActionError("the action contains a NaN", "Give a number from -1 to 1 for each driven joint.")
        status = self._daemon.call("status")  # It goes first, because it is the one command that a reload lets through.
        self._observe()  # This raises if the robot or the props have changed.
        if status["steps"] != self._steps or "note" in status:
            raise ResetNeededError("something else has stepped, reset or reloaded the simulator", "Call reset.")
        targets = np.clip(self._lower + fraction * (self._upper - self._lower), self._lower, self._upper)
        self._daemon.call("set_targets", positions=dict(zip(self._layout.driven, targets, strict=True)))
        result = self._daemon.call("step", n=self._decimation)
        self._steps = result["steps"]
        return self._observe(), 0.0, False, False, {"sim_time": result["sim_time"]}

    def render(self) -> Any:
        if not self.render_mode:
            return None
        capture = self._daemon.call("capture", width=self._width, height=self._height)
        return plain_json.from_png(capture["png_base64"])

    def close(self) -> None:
        """Release the robot, and restore its starting state unless another client has stepped it since."""
        with self._resources, suppress(ProtocolError, EnvGoneError):
            if self._steps is not None:
                status = self._daemon.call("status")
                if status["steps"] == self._steps or "diverged" in status:
                    self._restore_start()
        self._steps = None
        self._is_closed = True

    def __del__(self) -> None:
        """Close a forgotten env. Otherwise one script's last pose would be the next script's starting state."""
        if vars(self).get("_owner_pid") == os.getpid() and not self._is_closed:
            self.close()

    def _restore_start(self) -> None:
        """Restore the first reset's snapshot, and then put back the gains and couplings that have changed since."""
        before = self._daemon.call("status")
        if "diverged" not in before:
            self._observe()  # This raises if a prop has been added, which the restore would remove.
        try:
            self._steps = self._daemon.call("restore", name=_SNAPSHOT)["steps"]
        except ProtocolError as error:
            if error.code != "not_found":
                raise
            raise EnvGoneError("the robot has been reloaded since this env was made", _REMAKE_HINT) from None
        after = self._daemon.call("status")
        changed_gains = {}
        for name in _GAINS:
            gain = before["params"][name]
            if gain != after["params"][name]:
                changed_gains[name] = gain if isinstance(gain, dict) else dict.fromkeys(before["driven"], gain)
        if changed_gains:
            self._daemon.call("set_params", **changed_gains)
        if before["couplings"] != after["couplings"]:
            ratios = {coupling["follower"]: coupling["ratio"] for coupling in before["couplings"]}
            self._daemon.call("set_coupling", ratios=ratios)

    def _observe(self) -> dict[str, Any]:
        state = self._daemon.call("get_joint_state")
        props = self._list_props()
        if _SceneLayout.of(state, props) != self._layout:
            raise EnvGoneError("the robot or its props have changed since this env was made", _REMAKE_HINT)
        values = {
            **state,
            "joint_pos": state["pos"],
            "joint_vel": state["vel"],
            "prop_pos": [prop["pos"] for prop in props],
            "prop_rot": [prop["rot"] for prop in props],
        }
        return {key: np.array(values[key], np.float32) for key in self.observation_space.spaces}  # type: ignore[attr-defined]

    def _list_props(self) -> list[dict[str, Any]]:
        try:
            return list(self._daemon.call("list_objects")["objects"])
        except ProtocolError as error:
            if error.code != "unsupported":
                raise
            return []


def _close_if_alive(reference: "weakref.ref[RobotEnv]") -> None:
    if env := reference():
        env.__del__()


def _lock_robot(resources: ExitStack, daemon: Client) -> None:
    """Claim the daemon's robot until `resources` closes. The lock file holds the id of the owning process."""
    lock = resources.enter_context((address.run_folder(daemon.path) / "env.lock").open("a+"))
    if not try_lock(lock.fileno()):
        lock.seek(0)
        hint = "Close that env, or end that process. An env server closes an abandoned env after its --idle-seconds."
        raise ServerFullError(f"the daemon has only one robot, and an env in process {lock.read()} is using it", hint)
    lock.truncate(0)
    print(os.getpid(), end="", file=lock, flush=True)


def _target_range(lower: float | None, upper: float | None) -> tuple[float, float]:
    """Return a joint's limits. Where one or both are missing, the range is one full turn."""
    if lower is None:
        lower = -math.pi if upper is None else upper - math.tau
    if upper is None:
        upper = lower + math.tau
    return lower, upper


def _require_integer(name: str, value: Any, low: int, high: int) -> int:
    if type(value) is not int or not low <= value <= high:
        raise BadSettingError(f"{name} cannot be {short_repr(value)}", f"Give a whole number from {low} to {high:,}.")
    return value
