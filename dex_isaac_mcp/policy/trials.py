"""Many short runs of a policy on the mujoco engine, as policy_check and policy_stress need them.

They keep no trace, and step the motors directly, which makes them about twice as fast as a `Rollout`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.policy import PolicyConfig
from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import NotFiniteError, Policy
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.goals import goal_errors
from dex_isaac_mcp.scene.rig import Rig

_METRES_PER_RADIAN = 0.1  # What makes one number of a goal's distance and angle.


class Stretch(NamedTuple):
    """A part of a trial with one command. It is measured after its first `settle` seconds."""

    name: str
    command: Array
    seconds: float
    settle: float


class Outcome(NamedTuple):
    """What a policy did in a trial.

    Attributes:
        failure: How it ended early, as in "fell", or None.
        seconds: How long it lasted.
        measured: For each finished stretch: the mean vx, vy and yaw rate; or else the mean gap to the goal, and the
            gap at the stretch's start.
        sway: The root mean square of the base's roll and pitch rates, in rad/s.
        tilt: The base's mean tilt, in rad.
    """

    failure: str | None
    seconds: float
    measured: list[Array]
    sway: float = 0.0
    tilt: float = 0.0


class Disturber:
    """Interferes with a trial. This base class leaves it alone."""

    def sensed(self, state: RobotState) -> RobotState:
        """What the policy is given in place of the true state."""
        return state

    def before_steps(self, time: float, targets: Array) -> Array:
        """Called before the physics steps of each action. Gives the targets that arrive in them: (steps, joints)."""
        return targets


def has_goal(config: PolicyConfig) -> bool:
    """Whether a policy is judged by how near it brings a body to a goal, and not by the velocity of a base."""
    return config.command.kind != "velocity" and bool(config.command.body)


def run_trial(
    rig: Rig, controller: PolicyController, stretches: Sequence[Stretch], disturber: Disturber | None = None
) -> Outcome:
    """Run a policy from the rig's present state."""
    disturber = disturber or Disturber()
    policy = controller.policy
    measured: list[Array] = []
    states: list[RobotState] = []
    try:
        for stretch in stretches:
            controller.command = stretch.command
            first = len(states)
            for _ in range(max(2, round(stretch.seconds / policy.config.dt))):
                states.append(state := controller.read(rig))
                if controller.has_fallen(state):
                    return Outcome("fell", float(state.time), measured)
                controller.act(rig, disturber.sensed(state))
                targets = rig.targets[None].repeat(controller.period, axis=0)
                rig.motors.advance(disturber.before_steps(float(state.time), targets))
            settled = states[min(first + round(stretch.settle / policy.config.dt), len(states) - 1) :]
            measured.append(_measure(policy, states[first], settled))
    except DivergedError:
        return Outcome("made the physics diverge", float(states[-1].time), measured)
    except NotFiniteError:
        return Outcome("gave an output that is not finite", float(states[-1].time), measured)
    sway = float(np.sqrt(np.mean(np.square([state.base_ang_vel[:2] for state in states]))))
    tilt = float(controller.tilt(np.array([state.gravity for state in states])).mean())
    return Outcome(None, len(states) * policy.config.dt, measured, sway, tilt)


def _measure(policy: Policy, first: RobotState, settled: list[RobotState]) -> Array:
    if not has_goal(policy.config):
        linear = np.mean([state.base_lin_vel for state in settled], axis=0)
        return np.append(linear[:2], np.mean([state.base_ang_vel[2] for state in settled]))

    def gap(state: RobotState) -> float:
        errors = goal_errors(state, policy.config.command.kind)
        return errors.get("distance", 0.0) + _METRES_PER_RADIAN * errors.get("angle", 0.0)

    return np.array([np.mean([gap(state) for state in settled]), gap(first)])
