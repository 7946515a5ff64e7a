"""What the live view's sliders and buttons do: move joints, or steer the policy that is in control."""

from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.media.viewer import Slider
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.actions import apply_force
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.wave import working_range

_PUSHES = {"Push forwards": (1, 0), "Push back": (-1, 0), "Push left": (0, 1), "Push right": (0, -1)}
_PUSH_SPEED = 0.5  # m/s. The change of speed that a push would give the whole robot.
PUSH_SECONDS = 0.1
_GOAL_REACH = 0.3  # m. Where training's range is not known, a slider takes a goal this far each way.


class Controls(Protocol):
    """The controls of a live view."""

    sliders: Sequence[Slider]
    buttons: Sequence[str]

    def values(self) -> list[float]:
        """What each slider stands for now."""

    def apply(self, index: int, value: float) -> None:
        """Act on a slider or a button. An index that there no longer is does nothing."""

    def travel(self, poses: Array) -> Array:
        """How far the camera should have gone along with the robot, given the bodies' poses."""


class JointControls:
    """`Controls` with a slider for each driven joint's target."""

    buttons: Sequence[str] = ()

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.sliders: Sequence[Slider] = [
            Slider(name, *working_range(rig.joint(name), rig.targets[rig.index[name]])) for name in rig.roles.driven
        ]

    def values(self) -> list[float]:
        return list(self._rig.targets[self._rig.driven].tolist())

    def apply(self, index: int, value: float) -> None:
        if index < len(self.sliders):
            name = self.sliders[index].label
            self._rig.set_targets({name: self._rig.joint(name).clamp(value)})

    def travel(self, poses: Array) -> Array:
        return np.zeros(3)


class PolicyControls:
    """`Controls` with a slider for each number of a policy's velocity or position, and pushes for a free base."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        controller = self._controller
        settings = controller.policy.config.command
        names = [name for name in COMMAND_ELEMENTS[settings.kind] if not name.startswith("q")]
        if settings.kind == "velocity":
            ranges = [(-1.0, 1.0)] * len(names)
        else:
            ranges = [(value - _GOAL_REACH, value + _GOAL_REACH) for value in controller.command.tolist()]
        ranges[: len(settings.ranges or ())] = settings.ranges or ()
        sliders = [Slider(name, *limits) for name, limits in zip(names, ranges, strict=False)]
        self.sliders: Sequence[Slider] = sliders if controller.policy.is_commanded else []
        self.buttons: Sequence[str] = list(_PUSHES) if controller.floats else []

    @property
    def _controller(self) -> PolicyController:
        """A restored snapshot has its own copy."""
        return cast(PolicyController, self._rig.controller)

    def values(self) -> list[float]:
        return list(self._controller.command[: len(self.sliders)].tolist())

    def apply(self, index: int, value: float) -> None:
        if index < len(self.sliders):
            command = self._controller.command.copy()
            command[index] = value
            self._controller.command = command
        elif index - len(self.sliders) < len(self.buttons):
            force = self.push_force(self.buttons[index - len(self.sliders)])
            apply_force(self._rig, self._rig.setup.robots[0].base, force, (0, 0, 0), PUSH_SECONDS)

    def push_force(self, button: str) -> tuple[float, float, float]:
        """The force of one of `buttons`, in the world frame, in N. It is to act on the base for `PUSH_SECONDS`."""
        rig = self._rig
        mass = sum(rig.setup.model.links[index].inertial.mass for index in rig.setup.robots[0].links)
        direction = rig.engine.body_poses()[0, :3, :3] @ (*_PUSHES[button], 0)
        x, y, _ = (direction * mass * _PUSH_SPEED / PUSH_SECONDS).tolist()
        return x, y, 0

    def travel(self, poses: Array) -> Array:
        return np.asarray((poses[0] - self._rig.setup.robots[0].pose)[:3, 3] * (1, 1, 0))
