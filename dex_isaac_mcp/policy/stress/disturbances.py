"""The disturbances of policy_stress: what each does to a robot, and how much of it is usual."""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.config.sensors import Payload
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.engines.base import GRAVITY, Setup
from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.models.compose import with_payload
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.tools.testing import Disturbance
from dex_isaac_mcp.policy.trials import Disturber
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.rig import Rig

_PUSH_SECONDS = 0.1
_PUSH_BETWEEN = (1.5, 2.5)  # s
_SLOPE_RAMP_SECONDS = 1.0  # The robot starts square to the floor, so the slope comes on gradually.
# Half the width of the uniform noise with which Isaac Lab's velocity tasks train, by attribute of the state.
_NOISE = {"base_lin_vel": 0.1, "base_ang_vel": 0.2, "gravity": 0.05, "joint_pos": 0.01, "joint_vel": 1.5}


class Scale(NamedTuple):
    """The levels of one disturbance.

    Attributes:
        usual: A level that a real robot commonly meets.
        worst: The worst level that is tried. For friction it is below `usual`.
        unit: What follows a level in a sentence.
    """

    meaning: str
    usual: float
    worst: float
    unit: str = ""

    def level(self, severity: float) -> float:
        """The level that is this many times as bad as the usual one."""
        return self.usual * severity if self.worst > self.usual else self.usual / severity

    def severity(self, level: float) -> float:
        """How many times as bad as the usual level this one is."""
        return level / self.usual if self.worst > self.usual else self.usual / level


def scales_for(config: PolicyConfig, robot: LoadedRobot) -> dict[Disturbance, Scale]:
    """The disturbances that apply to a policy's robot."""
    mass = _mass(robot.setup)
    scales: dict[Disturbance, Scale] = {}
    if not robot.setup.fix_root_link:
        push = (
            f"A level push on the base for {_PUSH_SECONDS:g} s, from any side, as the speed in m/s that it would give "
            f"the whole robot. 1 m/s is {mass / _PUSH_SECONDS:.3g} N."
        )
        scales["push"] = Scale(push, 0.5, 8, " m/s")
        scales["payload"] = Scale(
            "A mass at the base's centre of mass, in kg.", float(f"{0.15 * mass:.2g}"), 3 * mass, " kg"
        )
        scales["slope"] = Scale(
            "An even slope that rises to any side, in rad. 0.175 is 10 degrees.", 0.175, 0.8, " rad"
        )
        scales["friction"] = Scale("The friction coefficient between the robot and the floor.", 0.4, 0.02)
    elif config.command.body in robot.setup.model.frame_names:
        scales["payload"] = Scale(f"A mass at {config.command.body}, in kg.", float(f"{0.05 * mass:.2g}"), mass, " kg")
    scales["delay"] = Scale(
        "The time from an action to the drives, in s, beyond the motors' own delay.", 0.02, 0.5, " s"
    )
    noise = (
        "Uniform noise on the sensors, as a multiple of that in Isaac Lab's velocity tasks: 0.1 m/s, 0.2 rad/s and "
        "0.05 of gravity at the base, and 0.01 rad and 1.5 rad/s at the joints."
    )
    scales["noise"] = Scale(noise, 1, 32)
    scales["motor_weakness"] = Scale("The share of every drive's effort that is lost, from 0 to 1.", 0.2, 0.95)
    if config.action_mode in ("velocity", "effort"):
        del scales["delay"], scales["motor_weakness"]  # Both are applied to position targets.
    return scales


def _mass(setup: Setup) -> float:
    return sum(link.inertial.mass for link in setup.model.links)


def burdened(robot: LoadedRobot, config: PolicyConfig, disturbance: Disturbance | None, level: float) -> LoadedRobot:
    """The robot under a disturbance that changes its model or its gains. Under any other, it is as it was."""
    setup = robot.setup
    if disturbance == "friction":
        return replace(robot, setup=setup.with_friction(level))
    if disturbance == "payload":
        base = setup.model.links[0]
        link, com = (
            (config.command.body, config.command.point) if setup.fix_root_link else (base.name, base.inertial.centre)
        )
        own = sum(payload.mass for payload in robot.config.payloads if payload.link == link)
        x, y, z = map(float, com)
        model = with_payload(setup.model, Payload(link=str(link), mass=own + level, com=(x, y, z)))
        return replace(robot, setup=replace(setup, model=model))
    if disturbance == "motor_weakness":
        weakened = {
            key: {name: (1 - level) * value for name, value in getattr(robot.gains, key).items()}
            for key in ("stiffness", "damping", "effort", "stall_torque")
        }
        return replace(robot, gains=robot.gains.with_values(**weakened))
    return robot


class RandomDisturber(Disturber):
    """One trial's push, slope, delay or noise, with its own direction, moment and draws."""

    def __init__(
        self, rig: Rig, controller: PolicyController, disturbance: Disturbance | None, level: float, seed: list[int]
    ) -> None:
        self._rig = rig
        self._engine = cast(MujocoEngine, rig.engine)
        self._controller = controller
        self._disturbance = disturbance
        self._level = level
        self._mass = _mass(rig.setup)
        self._chance = np.random.default_rng(seed)
        angle = self._chance.uniform(0, 2 * np.pi)
        self._direction = np.array([np.cos(angle), np.sin(angle), 0])
        self._push_begins = self._chance.uniform(*_PUSH_BETWEEN)
        self._on_their_way = rig.targets[None].repeat(round(level / rig.setup.dt) if disturbance == "delay" else 0, 0)
        self._engine.set_wrenches({})
        self._engine.set_gravity(GRAVITY * controller.down)

    def sensed(self, state: RobotState) -> RobotState:
        if self._disturbance != "noise":
            return state
        noisy = {}
        for name, width in _NOISE.items():
            value = getattr(state, name)
            noisy[name] = value + self._level * width * self._chance.uniform(-1, 1, len(value))
        return replace(state, **noisy)

    def before_steps(self, time: float, targets: Array) -> Array:
        if self._disturbance == "push":
            self._push(time, len(targets) * self._rig.setup.dt)
        elif self._disturbance == "slope":  # On an even slope, only the direction of gravity differs.
            slope = self._level * min(time / _SLOPE_RAMP_SECONDS, 1)
            self._controller.down = np.sin(slope) * self._direction - (0, 0, np.cos(slope))
            self._engine.set_gravity(GRAVITY * self._controller.down)
        elif self._disturbance == "delay":
            targets, self._on_their_way = np.split(np.concatenate([self._on_their_way, targets]), [len(targets)])
        return targets

    def _push(self, time: float, seconds: float) -> None:
        """Spread the part of the push that falls into the coming seconds over them."""
        overlap = min(time + seconds, self._push_begins + _PUSH_SECONDS) - max(time, self._push_begins)
        force = self._direction * self._mass * self._level / _PUSH_SECONDS * overlap / seconds
        self._engine.set_wrenches({0: np.append(force, np.zeros(3))} if overlap > 0 else {})
