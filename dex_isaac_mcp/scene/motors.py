"""Real motors on an engine's ideal drives. They need only `set_gains` and `set_commands`, so every engine has them.

A command passes through these, in order: the delay; the controller, which reads the encoder, adds the gravity
compensation, and holds its effort between its ticks; the torque-speed curve; and the backlash.

The last two make the drive's law piecewise linear in the joint's velocity. Clipping by the last step's velocity would
make a light joint ring. So before each step we predict which piece will hold at its end, and give the engine that piece
as an ordinary drive, which it solves implicitly.
"""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import Engine, Setup, gain_arrays
from dex_isaac_mcp.models.dynamics import dynamics_of, free_inertias
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.compensation import GravityCompensation

_TICK_TOLERANCE = 1e-9  # In periods. Without it, rounding could move a tick by a step.
_TINY = 1e-30


class MotorState(NamedTuple):
    """What the motors remember from one step to the next. Arrays are by joint, and are never changed in place.

    Attributes:
        commands: (steps, 3, joints). The latest position targets, velocity targets and feed-forward efforts, with the
            newest last.
        slack: The motor's position less the joint's, within the backlash.
        held: The efforts that the controllers chose at their last ticks.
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
        self._is_ideal = True
        self.latency = 0
        self.restart(setup.start)

    def restart(self, targets: Array) -> None:
        """Forget the past, as if these had always been the position targets."""
        zeros = np.zeros(len(targets))
        self.state = MotorState(np.array([[targets, *self._commands]]), zeros, zeros, zeros)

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
        drive, held = self._controller(command, positions, velocities)
        coasting = velocities + state.drift
        slack = state.slack.clip(-self._half_play, self._half_play)
        if self._half_play.any():
            drive, motor_positions = self._through_backlash(drive, positions + slack, positions, coasting)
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

    def _controller(self, command: Array, positions: Array, velocities: Array) -> tuple[_Drive, Array]:
        """The drives that stand for the controllers in this step, and the efforts that they hold."""
        target, velocity, feed_forward = command
        state = self.state
        motor_positions = positions + state.slack.clip(-self._half_play, self._half_play)
        if self._encoder_step.any():
            target = target + motor_positions - self.encoder_readings(positions)
        if self._compensation:
            feed_forward = feed_forward + self._compensation.efforts(self._engine.body_poses())[:, 2]
        limit = np.minimum(self._effort_limit, self._stall)
        drive = _Drive(target, velocity, feed_forward, self._stiffness, self._damping, limit)
        if not self._is_sampled.any():
            return drive, state.held
        before, now = np.floor(np.outer([state.steps - 1, state.steps], self._ticks_per_step) + _TICK_TOLERANCE)
        held = np.where(now > before, drive.demand(motor_positions, velocities), state.held)
        return drive.replaced(self._is_sampled, stiffness=0, damping=0, feed_forward=held), held

    def _through_backlash(
        self, drive: _Drive, motors: Array, positions: Array, coasting: Array
    ) -> tuple[_Drive, Array]:
        """Move each massless motor within its play. Only once it has reached one side does it drive its joint.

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
