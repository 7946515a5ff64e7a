"""Real motors on an engine's ideal drives. They need only `set_gains` and `set_commands`, so every engine has them.

A command passes through these, in order: the delay; the controller, which reads the encoder, adds the gravity
compensation, and holds its effort between its ticks; the torque-speed curve; and the backlash.

The last two make the drive's law piecewise linear in the joint's velocity. Clipping by the last step's velocity would
make a light joint ring. So before each step we predict which piece will hold at its end, and give the engine that piece
as an ordinary drive, which it solves implicitly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Engine, Setup, gain_arrays
from dex_isaac_mcp.errors import join_names
from dex_isaac_mcp.models.dynamics import dynamics_of, free_inertias
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.compensation import GravityCompensation

_TICK_TOLERANCE = 1e-9  # In periods. Without it, rounding could move a tick by a step.
_TINY = 1e-30
_ROUGH_DELAY = 0.25  # A delay that rounding changes by more than this share is warned of.


class MotorState(NamedTuple):
    """What the motors remember from one step to the next. Arrays are by joint, and are never changed in place.

    Attributes:
        commands: (steps, 3, joints). The latest position targets, velocity targets and feed-forward efforts, with the
            newest last.
        slack: The motor's position less the joint's, within the backlash.
        held: The efforts that the controllers chose at their last ticks. NaN where there is none.
        drift: How much each joint's velocity would have changed in the last step without its drive.
        steps: The steps so far, which are the controllers' clock.
    """

    commands: Array
    slack: Array
    held: Array
    drift: Array
    steps: int = 0


class _Drive(NamedTuple):
    """An engine's drives for one step, by joint."""

    target: Array
    velocity: Array
    feed_forward: Array
    stiffness: Array
    damping: Array
    limit: Array

    def demand(self, positions: Array, velocities: Array) -> Array:
        """The effort that the drive's law asks for in this state, before the limit."""
        spring = self.stiffness * (self.target - positions)
        return np.asarray(spring + self.damping * (self.velocity - velocities) + self.feed_forward)

    def replaced(self, where: Array, **values: Array | float) -> "_Drive":
        """These drives with other values for some joints."""
        if not where.any():
            return self
        return self._replace(**{name: np.where(where, value, getattr(self, name)) for name, value in values.items()})


class Motors:
    """Steps an engine through the motors that its gains describe. With ideal motors, it only passes the calls on.

    Attributes:
        state: What a snapshot must keep beside the engine's own.
        latency: The most steps that pass before a new command has any effect.
    """

    state: MotorState

    def __init__(self, engine: Engine, setup: Setup) -> None:
        self._engine = engine
        self._setup = setup
        self._names = [joint.name for joint in setup.model.movable]
        self._commands = np.zeros((2, len(self._names)))
        zeros = np.zeros(len(self._names))
        self._at_rest = zeros, np.full(len(zeros), np.nan), zeros  # The slack, the held efforts and the drift.
        self._is_ideal = True
        self.latency = 0
        self.restart(setup.start)

    def restart(self, targets: Array) -> None:
        """Forget the past, as if these had always been the position targets."""
        self.state = MotorState(np.concatenate([targets[None], self._commands])[None], *self._at_rest)

    def restart_joints(self, targets: Array, joints: Sequence[int]) -> None:
        """Do so for only these joints. The others keep the commands that are on their way."""
        old = self.state
        self.restart(targets)
        is_new = np.isin(np.arange(len(targets)), joints)
        commands, slack, held, drift = (np.where(is_new, *pair) for pair in zip(self.state[:4], old[:4], strict=True))
        self.state = MotorState(commands, slack, held, drift, old.steps)

    def set_gains(self, gains: Gains) -> None:
        """Set the gains and the motors of all joints."""
        was_ideal, self._is_ideal = self._is_ideal, not gains.motor_parameters()
        self._gains = gains
        self._engine.set_gains(gains)
        if not self._is_ideal:
            self._prepare(gains)
        elif not was_ideal:
            self._engine.set_commands(*self._commands)
            self.latency = 0

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        """Set the velocity targets and the feed-forward efforts, as `Engine.set_commands` does."""
        self._commands = np.array([velocities, efforts])
        if self._is_ideal:
            self._engine.set_commands(velocities, efforts)

    def advance(self, targets: Array) -> tuple[Array, Array | None]:
        """Take a step for each row of position targets, as `Engine.advance` does.

        Returns:
            The positions after each step, and the efforts applied in it. With ideal motors the efforts are None,
            because the drive's law gives them.
        """
        if self._is_ideal:
            self.restart(targets[-1])
            return self._engine.advance(targets), None
        positions, efforts = np.empty(targets.shape), np.empty(targets.shape)
        for step, command in enumerate(self._delayed(targets)):
            positions[step], efforts[step] = self._step(command)
        return positions, efforts

    def encoder_readings(self, positions: Array) -> Array:
        """What each joint's controller reads at these positions: the motor's side of the backlash, in whole counts."""
        if self._is_ideal:
            return positions
        readings = positions + self.state.slack.clip(-self._half_play, self._half_play)
        counts = np.round(readings / np.maximum(self._encoder_step, _TINY))
        return np.asarray(np.where(self._encoder_step > 0, counts * self._encoder_step, readings))

    def _prepare(self, gains: Gains) -> None:
        """Put the parameters into arrays by joint."""
        model, dt = self._setup.model, self._setup.dt

        def by_joint(parameter: str) -> Array:
            return np.array([gains.value(parameter, name) for name in self._names])

        self._stiffness, self._damping, self._effort_limit, _ = gain_arrays(gains)
        self._stall, self._slope = np.array([gains.torque_speed_line(name) for name in self._names]).T
        self._delay_steps = np.round(by_joint("delay") / dt).astype(int)
        self._half_play = by_joint("backlash") / 2
        self._encoder_step = by_joint("encoder_step")
        self._ticks_per_step = by_joint("control_hz") * dt
        self._is_sampled = (self._ticks_per_step > 0) & (self._ticks_per_step < 1 - _TICK_TOLERANCE)
        self._has_rates = bool(self._is_sampled.any())
        periods = np.ceil(1 / self._ticks_per_step[self._is_sampled])
        self.latency = int(self._delay_steps.max() + periods.max(initial=0))
        self._sent_gains = self._sent_commands = np.zeros(0)

        dynamics = dynamics_of(model)
        mass_matrix = dynamics.mass_matrix(dynamics.link_poses(self._setup.start))
        self._mobility = dt / free_inertias(mass_matrix)  # The change of velocity in a step, for each unit of effort.
        is_compensated = "gravity_compensation" in gains.motor_parameters()
        self._compensation = GravityCompensation(self._setup, gains) if is_compensated else None

    def _delayed(self, targets: Array) -> Array:
        """Queue a command for each row of targets, and give those that arrive in these steps: (steps, 3, joints)."""
        new = np.empty((len(targets), 3, len(self._names)))
        new[:, 0], new[:, 1:] = targets, self._commands
        queue = np.concatenate([self.state.commands, new])
        self.state = self.state._replace(commands=queue[-1 - self._delay_steps.max() :])
        rows = np.arange(len(queue) - len(new), len(queue))[:, None, None] - self._delay_steps
        return np.take_along_axis(queue, np.maximum(rows, 0), axis=0)

    def _step(self, command: Array) -> tuple[Array, Array]:
        """Take one step, and give the positions after it and the efforts in it."""
        engine, state = self._engine, self.state
        positions, velocities = engine.joint_state()
        coasting = velocities + state.drift
        slack = state.slack.clip(-self._half_play, self._half_play)
        drive = self._controller(command, positions, positions + slack)
        held = self._held_efforts(drive, positions + slack, velocities) if self._has_rates else state.held * np.nan
        if self._half_play.any():
            drive, motor_positions = self._through_backlash(drive, positions + slack, positions, coasting)
        if self._has_rates:
            drive = drive.replaced(self._is_sampled, stiffness=0, damping=0, feed_forward=held)
        if self._slope.any():
            drive = self._within_curve(drive, drive.demand(positions + self._setup.dt * coasting, coasting), coasting)
        self._send(drive)
        reached = engine.advance(drive.target[None])[0]
        efforts = engine.drive_efforts()
        if self._half_play.any():
            slack = (motor_positions - reached).clip(-self._half_play, self._half_play)
        drift = engine.joint_state()[1] - velocities - self._mobility * efforts
        self.state = MotorState(state.commands, slack, held, drift, state.steps + 1)
        return reached, efforts

    def _controller(self, command: Array, positions: Array, motors: Array) -> _Drive:
        """The drives that stand for the controllers' laws in this step."""
        target, velocity, feed_forward = command
        if self._encoder_step.any():
            target = target + motors - self.encoder_readings(positions)
        if self._compensation:
            feed_forward = feed_forward + self._compensation.efforts(self._engine.body_poses())[:, 2]
        limit = np.minimum(self._effort_limit, self._stall)
        return _Drive(target, velocity, feed_forward, self._stiffness, self._damping, limit)

    def _held_efforts(self, drive: _Drive, motors: Array, velocities: Array) -> Array:
        """What each controller with a rate applies in this step. It ticks at once if it holds no effort yet."""
        steps, held = self.state.steps, self.state.held
        before, now = np.floor(np.outer([steps - 1, steps], self._ticks_per_step) + _TICK_TOLERANCE)
        held = np.where((now > before) | np.isnan(held), drive.demand(motors, velocities), held)
        return np.where(self._is_sampled, held, np.nan)

    def _through_backlash(
        self, drive: _Drive, motors: Array, positions: Array, coasting: Array
    ) -> tuple[_Drive, Array]:
        """Move each massless motor within its play. Only once it has reached one side does it drive its joint.

        Within the play a motor follows its controller's law at every step, whatever the controller's rate.

        Returns:
            The drives, and where the motors get to. One that drives its joint stays at that side, so it gets infinity.
        """
        dt, half_play = self._setup.dt, self._half_play
        resistance = drive.damping / dt  # The effort that moves a motor by one unit within the step.
        unloaded = motors + drive.demand(motors, 0 * motors) / (drive.stiffness + resistance + _TINY)
        slack = motors - positions
        lead = unloaded - positions - dt * coasting
        # The velocity without the drive is too rough a guess to take a joint across its whole play.
        lead = np.where(lead * slack < 0, unloaded - positions - dt * (coasting - self.state.drift), lead)
        is_loose = np.abs(lead) < half_play
        side = lead.clip(-half_play, half_play)
        drive = drive._replace(
            target=drive.target - side, feed_forward=drive.feed_forward + resistance * (slack - side)
        )
        return drive.replaced(is_loose, limit=0), np.where(is_loose, unloaded, np.copysign(np.inf, lead))

    def _within_curve(self, drive: _Drive, demand: Array, coasting: Array) -> _Drive:
        """Put a motor that would pass its torque-speed line onto that line, which is a constant effort and a damper."""
        has_curve = (self._slope > 0) & (drive.limit > 0)
        effort = demand / (1 + self._mobility * (drive.damping + self._setup.dt * drive.stiffness))
        effort = effort.clip(-self._effort_limit, self._effort_limit)
        at_stall = effort + self._slope * (coasting + self._mobility * effort)
        is_on_line = has_curve & (np.abs(at_stall) > self._stall)
        # A motor that brakes can give more than its stall torque.
        drive = drive.replaced(is_on_line | (has_curve & (np.abs(effort) > self._stall)), limit=self._effort_limit)
        full_effort = np.copysign(self._stall, at_stall)
        return drive.replaced(is_on_line, stiffness=0, damping=self._slope, velocity=0, feed_forward=full_effort)

    def _send(self, drive: _Drive) -> None:
        """Give the engine what has changed. On some engines, that is slow."""
        gains = np.array([drive.stiffness, drive.damping, drive.limit])
        if not np.array_equal(gains, self._sent_gains):
            stiffness, damping, effort = (dict(zip(self._names, row, strict=True)) for row in gains.tolist())
            self._engine.set_gains(Gains(stiffness, damping, effort, self._gains.velocity))
            self._sent_gains = gains
        commands = np.array([drive.velocity, drive.feed_forward])
        if not np.array_equal(commands, self._sent_commands):
            self._engine.set_commands(*commands)
            self._sent_commands = commands


def time_step_warnings(gains: Gains, dt: float) -> list[str]:
    """Say where the physics step is too long to show a delay or a controller's rate as it was given."""
    warnings = []
    applied = {name: dt * round(delay / dt) for name, delay in gains.delay.items()}
    if rough := [name for name, delay in gains.delay.items() if abs(applied[name] - delay) > _ROUGH_DELAY * delay]:
        warnings.append(
            f"A delay is rounded to whole physics steps of {dt:.3g} s, which makes it {applied[rough[0]]:.3g} s for "
            f"{rough[0]}. A smaller --dt, in the `extra_args` of sim_up, comes nearer."
        )
    if fast := [name for name, hertz in gains.control_hz.items() if hertz * dt > 1 + _TICK_TOLERANCE]:
        warnings.append(
            f"The control_hz of {join_names(fast, 4)} is above the physics' {1 / dt:g} Hz, so the simulation does not "
            "show it. sim_autotune still allows for it."
        )
    return warnings
