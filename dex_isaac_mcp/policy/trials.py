"""Many short runs of a policy on the mujoco engine, as policy_check and policy_stress need them.

They keep no trace, and step the motors directly, which makes them about twice as fast as a `Rollout`.
"""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.control.controller import PolicyController
from dex_isaac_mcp.control.policy import NotFiniteError, Policy
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.errors import DivergedError
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.policy.goals import goal_errors, has_goal
from dex_isaac_mcp.scene.rig import Rig

METRES_PER_RADIAN = 0.1
"""What makes one number, the gap, of the distance and the angle to a goal."""


class Failure(str, Enum):
    """How a trial can end early, in words that follow "it"."""

    FELL = "fell"
    DROPPED = "dropped its prop"
    DIVERGED = "made the physics diverge"
    NOT_FINITE = "gave an output that is not finite"


class Measures(NamedTuple):
    """What a policy did in one stretch.

    Attributes:
        velocity: The base's mean vx, vy and yaw rate.
        gap: The mean gap to the goal, or 0 if there is none.
        first_gap: That gap at the stretch's start.
    """

    velocity: Array
    gap: float
    first_gap: float


class Stretch(NamedTuple):
    """A part of a trial with one command. It is measured after its first `settle` seconds."""

    name: str
    command: Array
    seconds: float
    settle: float


class Outcome(NamedTuple):
    """What a policy did in a trial.

    Attributes:
        failure: How it ended early, or None.
        seconds: How long it lasted.
        measured: One for each finished stretch.
        sway: The root mean square of the base's roll and pitch rates, in rad/s.
        tilt: The base's mean tilt, in rad.
    """

    failure: Failure | None
    seconds: float
    measured: list[Measures]
    sway: float = 0.0
    tilt: float = 0.0


class Disturber:
    """Interferes with a trial. This base class leaves it alone."""

    def sensed(self, state: RobotState) -> RobotState:
        """What the policy is given in place of the true state."""
        return state

    def before_steps(self, time: float, targets: Array) -> Array:
        """Called before some physics steps. Gives the targets that arrive in them: (steps, joints)."""
        return targets


def run_trial(
    rig: Rig, controller: PolicyController, stretches: Sequence[Stretch], disturber: Disturber | None = None
) -> Outcome:
    """Run a policy from the rig's present state."""
    disturber = disturber or Disturber()
    policy = controller.policy
    measured: list[Measures] = []
    states: list[RobotState] = []
    try:
        for stretch in stretches:
            controller.command = stretch.command
            first = len(states)
            for _ in range(max(2, round(stretch.seconds / policy.config.dt))):
                states.append(state := controller.read(rig))
                if controller.has_fallen(state):
                    return Outcome(Failure.FELL, float(state.time), measured)
                if controller.has_dropped(state):
                    return Outcome(Failure.DROPPED, float(state.time), measured)
                controller.act(rig, disturber.sensed(state))
                _step_through_action(rig, controller, disturber, float(state.time))
            settled = states[min(first + round(stretch.settle / policy.config.dt), len(states) - 1) :]
            measured.append(_measure(policy, states[first], settled))
    except DivergedError:
        return Outcome(Failure.DIVERGED, float(states[-1].time), measured)
    except NotFiniteError:
        return Outcome(Failure.NOT_FINITE, float(states[-1].time), measured)
    sway = float(np.sqrt(np.mean(np.square([state.base_ang_vel[:2] for state in states]))))
    tilt = float(controller.tilt(np.array([state.gravity for state in states])).mean())
    return Outcome(None, len(states) * policy.config.dt, measured, sway, tilt)


def _step_through_action(rig: Rig, controller: PolicyController, disturber: Disturber, time: float) -> None:
    for step in range(0, controller.steps_per_action, controller.period):
        if step:
            controller.send_targets(rig)
        targets = rig.targets[None].repeat(controller.period, axis=0)
        rig.motors.advance(disturber.before_steps(time + step * rig.setup.dt, targets))


def _measure(policy: Policy, first: RobotState, settled: list[RobotState]) -> Measures:
    def gap(state: RobotState) -> float:
        errors = goal_errors(state, policy)
        return errors.get("distance", 0.0) + METRES_PER_RADIAN * errors.get("angle", 0.0)

    linear = np.mean([state.base_lin_vel for state in settled], axis=0)
    velocity = np.append(linear[:2], np.mean([state.base_ang_vel[2] for state in settled]))
    return Measures(velocity, float(np.mean(list(map(gap, settled)))) if has_goal(policy) else 0.0, gap(first))
