"""The robots of a scene on an engine, with their targets, gains and couplings. All stepping goes through here."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from dex_isaac_mcp.config.gains import GAIN_NAMES, Gains
from dex_isaac_mcp.config.joints import JointSpec
from dex_isaac_mcp.config.robot import Actuator, Coupling
from dex_isaac_mcp.config.roles import Roles
from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.engines.base import FLOOR, HARMLESS_OVERLAP, Engine, EngineState, Prop, RobotSpan, Setup
from dex_isaac_mcp.errors import (
    DivergedError,
    NotFoundError,
    UnsupportedError,
    WrongStateError,
    choices_hint,
    join_names,
    not_found,
    short_repr,
)
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.motors import Motors, MotorState
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.reports import CouplingReport, Params
from dex_isaac_mcp.scene.stats import JointStatsAccumulator

Schedule = Callable[[Array], Array]
"""Takes step numbers, counted from 1, and gives the driven joints' targets at each: (steps, driven), in rad or m."""

# Steps go to the engine in batches of about this long: long enough to cost little, and short enough to cancel.
_BATCH_SECONDS = 0.015
_MOST_BATCH_STEPS = 1024
_MOST_BATCH_GROWTH = 8
_MOST_OVERLAPS_LISTED = 4
_NEGLIGIBLE_STEPS = 1e-6


class Observer(Protocol):
    """Follows a rig's steps, including those of trials, as a recording does."""

    def steps_to_next(self) -> int | None:
        """The number of steps after which it must see the state, or None. No batch is longer than that."""
        ...

    def stepped(self, steps: int) -> None:
        """Called after each batch, with the number of steps in it."""
        ...


class Probe(Protocol):
    """Reads the rig around every single step, as a trace of sensors does. Stepping is slower while there is one."""

    def before_step(self) -> None: ...

    def after_step(self) -> None: ...


class Controller(Protocol):
    """Closes a loop around the physics: it reads the rig, and sets its targets and commands.

    Attributes:
        period: It is called before every step whose number, counted by `Rig.steps`, is a multiple of this.
    """

    period: int

    def update(self, rig: "Rig") -> None:
        """Set what the drives are to do until the next call."""
        ...


class ResidentController(Controller):
    """The base of a controller that stays in control between requests, as a policy does.

    It is part of the scene's state, so a shallow copy of it must be a snapshot.

    Attributes:
        reserved_joints: `Rig.set_targets` refuses these. The controller replaces `Rig.targets` itself.
    """

    reserved_joints: frozenset[str]


class Commands(NamedTuple):
    """What the drives are told besides their position targets, by joint.

    Attributes:
        velocities: The velocity targets, in rad/s or m/s. The drives' damping acts on the difference from them.
        efforts: The feed-forward efforts, in N·m or N.
    """

    velocities: Array
    efforts: Array


class Push(NamedTuple):
    """A force and a torque on a body, as six numbers in the world frame, and the steps for which they still act.

    `steps` may be a fraction. The last step then gets that share of the wrench, which keeps the impulse right.
    """

    wrench: Array
    steps: float

    @property
    def present_wrench(self) -> Array:
        """The wrench in the next step."""
        return self.wrench * min(self.steps, 1)


class Motion(NamedTuple):
    """A recorded run of steps, in rad or m, with a column for each movable joint.

    Attributes:
        targets: (steps, joints). The targets during each step.
        positions: (steps + 1, joints). The positions before the first step, and after each step.
        efforts: (steps, joints). What the motors applied, in N·m or N. None for ideal ones, which follow their law.
    """

    targets: Array
    positions: Array
    efforts: Array | None = None


def concatenate_motions(motions: Sequence[Motion]) -> Motion:
    """Join motions, each of which begins where the one before it ended."""
    positions = [motions[0].positions[:1], *(motion.positions[1:] for motion in motions)]
    efforts = [motion.efforts for motion in motions if motion.efforts is not None]
    return Motion(
        np.concatenate([motion.targets for motion in motions]),
        np.concatenate(positions),
        np.concatenate(efforts) if len(efforts) == len(motions) else None,
    )


class RigState(NamedTuple):
    """What `Rig.save` keeps: the engine's snapshot, and the rig's attributes of these names. It has no step count."""

    engine: object
    props: dict[str, Prop]
    gains: Gains
    couplings: tuple[Coupling, ...]
    targets: Array
    stats: JointStatsAccumulator
    diverged: DivergedError | None
    commands: Commands | None
    pushes: dict[str, Push]
    sensors: dict[str, Sensor]
    motors: MotorState


class Rig:
    """One or more robots on an engine: set their targets and gains, step them, and save or restore their state.

    An array "by joint" has one entry for each movable joint, in the order of `roles.names`. Positions are in rad for a
    revolute joint, and in m for a prismatic one. A "unit" value is a fraction of a joint's range, from 0 at the lower
    limit to 1 at the upper.

    Read the attributes freely, but change targets, gains, couplings and props only through the methods. A saved
    state shares those values with the rig, so they must be replaced and never changed in place.

    Attributes:
        engine: The simulator. Read poses and contacts from it, but step only through the rig.
        motors: Step the engine, with the delay, backlash and so on that `gains` give.
        setup: What was fixed when the engine was made, such as the model and `dt`.
        roles: The joints, and which of them are driven, passive or coupled.
        index: Each movable joint's place in the arrays by joint, by name.
        driven: The places of the driven joints in those arrays, in the order of `roles.driven`.
        lower: The lower position limits, by joint. Minus infinity where there is none.
        upper: The upper position limits, by joint. Infinity where there is none.
        targets: The position targets, by joint.
        commands: The velocity targets and feed-forward efforts. None while all are 0.
        pushes: The forces that will act in the next steps, by the name of their link or prop.
        sensors: The sensors by name. At first they are those of the model.
        controller: If set, it is called before its steps. A trial runs without it, and holds its last commands.
        gains: The drives' present gains, limits and motors.
        couplings: The couplings, with their present ratios. A leader comes before its followers.
        props: The props by name, in the order of the engine's bodies.
        steps: The physics steps since the last `reset`. Those of trials do not count.
        stats: Each joint's travel and tracking error since the last `reset_stats`.
        diverged: The error with which physics blew up, if it has. Stepping raises it until a respawn or a restore.
        has_just_stepped: Whether no body has been placed since the last step, so that the engine's contacts hold.
        in_trial: Whether the present steps will be undone. It is always true for a `twin`.
        observer: Follows all steps, if set.
        probe: Reads every step, if set. A trial begins without it.
        before_trial: If set, it is called when a trial begins right after a real step. It may only read.
        on_motion: If set, it is called with each batch of steps that is not part of a trial.
    """

    targets: Array
    couplings: tuple[Coupling, ...]
    pushes: dict[str, Push]
    diverged: DivergedError | None

    def __init__(
        self, engine: Engine, setup: Setup, roles: Roles, gains: Gains, create: Callable[[Setup], Engine] | None = None
    ) -> None:
        """Put the robot at its start pose.

        Args:
            gains: The gains to start with, to which `reset` returns.
            create: Makes another engine of the same kind, for `twin`. None where a process can have only one.
        """
        self._use_engine(engine, setup, roles, gains)
        self.props: dict[str, Prop] = {}
        self.sensors = {sensor.name: sensor for sensor in setup.model.sensors}
        self.controller: Controller | None = None
        self.in_trial = False
        self.observer: Observer | None = None
        self.probe: Probe | None = None
        self.on_motion: Callable[[Motion], None] | None = None
        self.before_trial: Callable[[], object] | None = None
        self._create = create
        self._batch_steps = 2
        self.reset()

    def _use_engine(self, engine: Engine, setup: Setup, roles: Roles, gains: Gains) -> None:
        self.engine = engine
        self.motors = Motors(engine, setup)
        self.setup = setup
        self.index = {name: i for i, name in enumerate(roles.names)}
        self.use_roles(roles)
        self.lower: Array = np.array([joint.lower for joint in roles.joints])
        self.upper: Array = np.array([joint.upper for joint in roles.joints])
        self.commands: Commands | None = None
        self._spawn_gains = gains
        self._is_pushed = False
        self.has_just_stepped = False

    def use_roles(self, roles: Roles) -> None:
        """Give the same joints other roles."""
        self.roles = roles
        self.driven = np.array([self.index[name] for name in roles.driven], int)

    @property
    def robot(self) -> RobotSpan:
        """The robot that a measurement is aimed at, and otherwise the first robot."""
        return self.setup.robot_named(self.roles.robot)

    def rebuild(self, setup: Setup, roles: Roles, gains: Gains) -> None:
        """Move to a new engine with another model. Whatever is in both models keeps its state, gains and targets.

        `stats` starts afresh. If the engine cannot be made, nothing changes.

        Args:
            gains: The gains to which `reset` returns. New joints start with them.
        """
        if not self._create:
            message = "this engine cannot change its robots or their payloads once it has started"
            raise UnsupportedError(message, "Put the change into the robot JSON, and call sim_reload.")
        engine = self._create(setup)
        engine.set_props(list(self.props.values()))
        names = roles.names
        kept = [name for name in names if name in self.index]
        old_places = [self.index[name] for name in kept]
        new_places = [place for place, name in enumerate(names) if name in self.index]

        def carried(old: Array, default: Array) -> Array:
            new = default.copy()
            new[new_places] = old[old_places]
            return new

        zeros = np.zeros(len(names))
        if not self.diverged:
            old = self.engine.read_state()
            positions = carried(old.positions, setup.start)
            engine.write_state(EngineState(positions, carried(old.velocities, zeros), old.bases, old.props))
        commands = self.commands and Commands(*(carried(values, zeros) for values in self.commands))
        followers = {coupling.follower for coupling in roles.couplings}
        ratios = {coupling.follower: coupling.ratio for coupling in self.couplings if coupling.follower in followers}
        present_gains = self.gains.of_joints({name: name for name in kept})
        bodies = {*setup.model.frame_names, *self.props}
        added_sensors = {
            sensor.name: sensor for sensor in setup.model.sensors if sensor not in self.setup.model.sensors
        }

        self.targets = carried(self.targets, setup.start)
        self._use_engine(engine, setup, roles, gains)
        self.set_gains(gains.with_values(**present_gains))
        self.couplings = roles.couplings
        self.set_ratios(ratios)
        self._use_commands(commands)
        self.motors.restart(self.targets)
        self.pushes = {name: push for name, push in self.pushes.items() if name in bodies}
        self.sensors = {name: sensor for name, sensor in self.sensors.items() if sensor.link in bodies} | added_sensors
        self.reset_stats()

    def reset(self) -> None:
        """Return to the start pose, the first gains and the first couplings, and count steps from 0. Props stay."""
        self.set_gains(self._spawn_gains)
        self.couplings = self.roles.couplings
        self.steps = 0
        self.respawn()

    def respawn(self) -> None:
        """Return to the start pose, at rest, with the targets there and no push. Gains, couplings and `steps` stay."""
        self.engine.respawn()
        self.has_just_stepped = False
        self.targets = self.apply_couplings(self.setup.start.copy())
        self.diverged = None
        self.pushes = {}
        self._use_commands(None)
        self.motors.restart(self.targets)
        self.reset_stats()

    def write_state(self, state: EngineState) -> None:
        """Place joints, bases and props, without a step."""
        self.engine.write_state(state)
        self.has_just_stepped = False

    def reset_stats(self) -> None:
        """Start `stats` afresh from the present positions."""
        self.stats = JointStatsAccumulator.starting_at(self.positions())

    def set_props(self, props: Mapping[str, Prop]) -> None:
        """Make these the only props. One that was already there keeps its pose and velocity."""
        self.engine.set_props(list(props.values()))
        self.has_just_stepped = False
        removed = self.props.keys() - props.keys() - self.setup.model.frame_names.keys()
        self.props = dict(props)
        if removed:
            self.pushes = {name: push for name, push in self.pushes.items() if name not in removed}
            self.sensors = {name: sensor for name, sensor in self.sensors.items() if sensor.link not in removed}

    def prop(self, name: str) -> Prop:
        """Look up a prop, or raise `NotFoundError`. Its `pose` is where it was spawned, and not where it is now."""
        if name not in self.props:
            raise not_found("prop", name, self.props)
        return self.props[name]

    def steps_in(self, seconds: float) -> int:
        """The number of physics steps that is nearest to this simulated time, and at least 1."""
        return max(1, round(seconds / self.setup.dt))

    def joint(self, name: str) -> JointSpec:
        """Look up a movable joint by its exact name."""
        return self.roles.joints[self.index[name]]

    def positions(self) -> Array:
        """The present positions by joint, in rad or m."""
        return self.engine.joint_state()[0]

    def units(self, positions: Array) -> Array:
        """Turn positions by joint into a unit value for each driven joint. It is NaN for a joint with no limits."""
        span = (self.upper - self.lower)[self.driven]
        with np.errstate(invalid="ignore"):
            units = (positions - self.lower)[self.driven] / np.where(span > 0, span, 1)
        return np.where(np.isfinite(span), units, np.nan)

    def from_units(self, units: Mapping[str, float]) -> dict[str, float]:
        """Turn unit values into positions in rad or m, both by joint name."""
        joints = {name: self.joint(name) for name in units}
        return {name: joint.lower + units[name] * (joint.upper - joint.lower) for name, joint in joints.items()}

    def set_targets(self, positions: Mapping[str, float]) -> None:
        """Set the named joints' targets, in rad or m, and those of their followers. Limits are not checked."""
        self.refuse_reserved(positions)
        self.force_targets(positions)

    @property
    def resident(self) -> ResidentController | None:
        """The controller, if it is one that stays in control between requests."""
        return self.controller if isinstance(self.controller, ResidentController) else None

    def refuse_reserved(self, joints: Iterable[str]) -> None:
        """Raise if a policy is in control of any of these joints, because it would undo their targets at once."""
        resident = None if self.in_trial else self.resident
        if resident and (taken := [name for name in joints if name in resident.reserved_joints]):
            hint = "Change its command with policy_run, or call that with stop=true to take control."
            raise WrongStateError(f"a policy is in control of {join_names(taken, 4)}", hint)

    def force_targets(self, positions: Mapping[str, float]) -> None:
        """Set targets as `set_targets` does, even those that a policy will replace at its next action."""
        targets = self.targets.copy()
        targets[[self.index[name] for name in positions]] = list(positions.values())
        self.targets = self.apply_couplings(targets)

    def set_commands(self, velocities: Mapping[str, float], efforts: Mapping[str, float]) -> None:
        """Set the named joints' velocity targets (rad/s or m/s) and feed-forward efforts (N·m or N). The rest stay."""
        zeros = np.zeros(len(self.index))
        commands = Commands(*(values.copy() for values in self.commands or (zeros, zeros)))
        commands.velocities[[self.index[name] for name in velocities]] = list(velocities.values())
        commands.efforts[[self.index[name] for name in efforts]] = list(efforts.values())
        self.apply_couplings(commands.velocities)
        self._use_commands(commands if commands.velocities.any() or commands.efforts.any() else None)

    def _use_commands(self, commands: Commands | None) -> None:
        if commands is not self.commands:
            zeros = np.zeros(len(self.index))
            self.motors.set_commands(*(commands or (zeros, zeros)))
            self.commands = commands

    def set_gains(self, gains: Gains) -> None:
        """Replace the gains of all joints."""
        self.motors.set_gains(gains)
        self.gains = gains

    def change_gains(self, change: Actuator) -> None:
        """Change only the gains that `change` gives, each as one number or by joint pattern."""
        self.set_gains(self.gains.changed(change, self.roles))

    def ratio(self, follower: str) -> float:
        """The present ratio of the coupling that this joint follows. Raises `NotFoundError` if it follows none."""
        ratios = {coupling.follower: coupling.ratio for coupling in self.couplings}
        if follower not in ratios:
            hint = f"{choices_hint(follower, ratios, 'followers')} Couplings are declared in the robot JSON."
            raise NotFoundError(f"{short_repr(follower)} is not the follower of a coupling", hint)
        return ratios[follower]

    def set_ratios(self, ratios: Mapping[str, float]) -> None:
        """Change the ratios of couplings, each named by its follower, and update the followers' targets."""
        for follower in ratios:
            self.ratio(follower)  # Raises for an unknown name, before anything has changed.
        self.couplings = tuple(
            replace(coupling, ratio=ratios.get(coupling.follower, coupling.ratio)) for coupling in self.couplings
        )
        self.targets = self.apply_couplings(self.targets.copy())

    def params(self) -> Params:
        """Report the present gains and the solver settings, as tools return them."""
        return Params(
            usd=str(self.setup.model.source),
            pos_iters=self.setup.solver.pos_iters,
            self_collisions=self.setup.solver.self_collisions,
            **{gain: self.gains.summary(gain, self.roles) for gain in (*GAIN_NAMES, *self.gains.motor_parameters())},
        )

    def coupling_reports(self) -> list[CouplingReport]:
        """Report the present couplings, as tools return them."""
        return [CouplingReport(coupling.leader, coupling.follower, coupling.ratio) for coupling in self.couplings]

    def body_names(self) -> list[str]:
        """The names by the engine's body index: the links, the props, and last the floor, whose index is -1."""
        return [*(link.name for link in self.setup.model.links), *self.props, FLOOR]

    def describe_overlaps(self, last_prop: bool = False) -> str:
        """Describe up to four pairs of bodies that overlap more than a resting contact does, or give "" for none.

        Args:
            last_prop: Whether to list only the pairs that include the prop that was added last.
        """
        names = self.body_names()
        body = len(names) - 2 if last_prop else None  # The last name is the floor's.
        pairs = [
            f"{names[first]} and {names[second]} by {depth * 1000:.1f} mm"
            for (first, second), depth in self.engine.overlaps(body).items()
            if depth > HARMLESS_OVERLAP
        ]
        return ", ".join(pairs[:_MOST_OVERLAPS_LISTED])

    def raise_if_diverged(self) -> None:
        """Raise `DivergedError` if physics has blown up, because the state then means nothing."""
        if self.diverged:
            raise self.diverged.with_traceback(None)

    def run(self, steps: int, progress: Progress, schedule: Schedule | None = None) -> None:
        """Advance physics. Raises `DivergedError` if it blows up.

        Args:
            progress: Gets 1 for each step, and may raise to cancel.
            schedule: Gives the driven joints' targets for these steps, in place of `targets`, which does not change.
        """
        for _ in self._run_batches(steps, progress, schedule):
            pass

    def record(self, steps: int, progress: Progress, schedule: Schedule | None = None) -> Motion:
        """Advance physics as `run` does, by at least one step, and return the targets and positions of every step."""
        return concatenate_motions(list(self._run_batches(steps, progress, schedule)))

    def _run_batches(self, steps: int, progress: Progress, schedule: Schedule | None) -> Iterator[Motion]:
        """Step in batches, and yield the motion of each."""
        self.raise_if_diverged()
        if schedule:
            self.refuse_reserved(self.roles.driven)
        on_motion = None if self.in_trial else self.on_motion
        controller = None if self.in_trial else self.controller
        done = 0
        while done < steps:
            until_observed = self.observer.steps_to_next() if self.observer else None
            count = min(self._batch_steps, steps - done, until_observed or steps)
            if controller:
                since_update = self.steps % controller.period
                if not since_update:
                    controller.update(self)
                count = min(count, controller.period - since_update)
            if self.pushes or self._is_pushed:
                count = self._start_pushes(count)
            if probe := self.probe:
                count = 1
                probe.before_step()
            began = time.perf_counter()
            before = self.positions()[None]
            targets = self.targets[None].repeat(count, axis=0)
            if schedule:
                targets[:, self.driven] = schedule(np.arange(done + 1, done + count + 1))
                self.apply_couplings(targets.T)
            try:
                positions, efforts = self.motors.advance(targets)
            except DivergedError as error:
                self.diverged = error
                raise
            self.has_just_stepped = True
            if probe:
                probe.after_step()
            self.stats = self.stats.after(targets, positions)
            if self.pushes:
                left = {name: Push(push.wrench, push.steps - count) for name, push in self.pushes.items()}
                self.pushes = {name: push for name, push in left.items() if push.steps > _NEGLIGIBLE_STEPS}
            affordable = int(count * _BATCH_SECONDS / (time.perf_counter() - began))
            self._batch_steps = max(1, min(_MOST_BATCH_GROWTH * self._batch_steps, _MOST_BATCH_STEPS, affordable))
            done += count
            if not self.in_trial:
                self.steps += count
            motion = Motion(targets, np.concatenate([before, positions]), efforts)
            if on_motion:
                on_motion(motion)
            if self.observer:
                self.observer.stepped(count)
            progress.add(count)
            yield motion

    def _start_pushes(self, most_steps: int) -> int:
        """Give the engine the present pushes, and return for how many steps they stay the same."""
        bodies = self.body_names()
        pushes = self.pushes
        self.engine.set_wrenches({bodies.index(name): push.present_wrench for name, push in pushes.items()})
        self._is_pushed = bool(pushes)
        return min([most_steps, *(max(1, int(push.steps + _NEGLIGIBLE_STEPS)) for push in pushes.values())])

    def save(self) -> RigState:
        """Capture the state, for `restore` or `trial`."""
        return RigState(
            engine=self.engine.snapshot(),
            props=self.props,
            gains=self.gains,
            couplings=self.couplings,
            targets=self.targets,
            stats=self.stats,
            diverged=self.diverged,
            commands=self.commands,
            pushes=self.pushes,
            sensors=self.sensors,
            motors=self.motors.state,
        )

    def restore(self, state: RigState) -> None:
        """Return to a saved state, with its props, gains, targets and pushes. `steps` does not change."""
        if list(state.props.items()) != list(self.props.items()):  # As lists, because the order counts.
            self.set_props(state.props)
        self.engine.restore(state.engine)
        self.has_just_stepped = False
        if state.gains is not self.gains:
            self.set_gains(state.gains)
        self.couplings = state.couplings
        self.targets = state.targets
        self.stats = state.stats
        self.diverged = state.diverged
        self.pushes = state.pushes
        self.sensors = state.sensors
        self._use_commands(state.commands)
        self.motors.state = state.motors

    @contextmanager
    def trial(self, start: RigState | None = None, is_observed: bool = True) -> Iterator[None]:
        """Run an experiment, and restore the present state afterwards, even after an error. Trials can be nested.

        Args:
            start: The state to begin the experiment from, if not the present one.
            is_observed: Whether `observer` follows its steps.
        """
        if self.before_trial and self.has_just_stepped and not self.in_trial:
            self.before_trial()
        saved = self.save()
        was_in_trial, probe, observer = self.in_trial, self.probe, self.observer
        self.in_trial = True
        self.probe = None
        self.observer = observer if is_observed else None
        try:
            if start:
                self.restore(start)
            yield
        finally:
            self.probe, self.observer = probe, observer
            self.restore(saved)
            self.in_trial = was_in_trial

    def twin(self, setup: Setup) -> "Rig | None":
        """Build the same robot with another setup, for an experiment. None if there can be no second engine.

        The twin is at its start pose, with this rig's gains and couplings, and has no props.
        """
        if not self._create:
            return None
        twin = Rig(self._create(setup), setup, replace(self.roles, couplings=self.couplings), self.gains, self._create)
        twin.in_trial = True
        return twin

    def apply_couplings(self, targets: Array) -> Array:
        """Set each follower's target from its leader's, in place, and return `targets`. Its first axis is by joint."""
        for coupling in self.couplings:
            targets[self.index[coupling.follower]] = coupling.ratio * targets[self.index[coupling.leader]]
        return targets
