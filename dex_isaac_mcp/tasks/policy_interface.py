"""How a task's policy observes and acts. It is put in the words of a policy JSON, and the policy runner's code runs it.

So an exported policy gets the same numbers as it did in training.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dex_isaac_mcp.config.patterns import Selector
from dex_isaac_mcp.config.policy import CommandConfig, PolicyConfig, Term
from dex_isaac_mcp.config.props import PropConfig
from dex_isaac_mcp.control.actions import Actions
from dex_isaac_mcp.control.joints import PolicyJoints
from dex_isaac_mcp.control.observations import Observations
from dex_isaac_mcp.control.state import RobotState
from dex_isaac_mcp.control.terms import Reading
from dex_isaac_mcp.core.schema import parse
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.scene.wave import working_range
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.scene import TaskScene
from dex_isaac_mcp.tasks.terms import ObservationTerm

if TYPE_CHECKING:
    from dex_isaac_mcp.tasks.env import TaskEnv

_ACTION_CLIPS = {"increment": 1.0, "position": 5.0}


def control_period(config: TaskConfig, scene: TaskScene) -> float:
    """The seconds between two actions, which are a whole number of the engine's steps."""
    return max(1, round(1 / float(config.env.control_hz * scene.setup.dt))) * scene.setup.dt


def action_scales(config: TaskConfig, scene: TaskScene) -> dict[str, float]:
    """The joints that the task's actions move, in the order of the policy's outputs, each with its term's scale."""
    scales: dict[str, float] = {}
    for name, joints in _named_joints(config, scene).items():
        scales |= dict.fromkeys(joints, config.actions[name].scale * scene.action_factor)
    return scales


def joints_by_action(config: TaskConfig, scene: TaskScene) -> dict[str, list[str]]:
    """Split the policy's outputs by action term. A joint that several terms name has its place in the first."""
    owners: dict[str, str] = {}
    for name, joints in _named_joints(config, scene).items():
        owners |= {joint: name for joint in joints if joint not in owners}
    return {name: [joint for joint in owners if owners[joint] == name] for name in dict.fromkeys(owners.values())}


def _named_joints(config: TaskConfig, scene: TaskScene) -> dict[str, list[str]]:
    roles = scene.robot.roles
    if len({term.mode for term in config.actions.values()} & set(_ACTION_CLIPS)) != 1:
        hint = 'Give it action terms that all have the mode "position", or all "increment".'
        raise BadArgumentError(f"the actions of {config.task} do not have one mode", hint)
    selector = Selector(roles.driven, dict.fromkeys(set(roles.names) - set(roles.driven), "it is not driven"))
    named: dict[str, list[str]] = {}
    for name, term in config.actions.items():
        if term.joint_names is None and name not in scene.joint_groups:
            hint = f"Give it `joint_names`, or one of these names: {join_names(scene.joint_groups)}."
            raise BadArgumentError(f"the action {name!r} names no joints", hint)
        patterns = [term.joint_names] if isinstance(term.joint_names, str) else term.joint_names
        patterns = scene.joint_groups[name] if patterns is None else patterns
        named[name] = [joint for pattern in patterns for joint in selector.select(pattern, f"the action {name!r}")]
    return named


class ActionInterface:
    """Turns the policy's outputs into targets.

    Attributes:
        joint_names: The joints that they move, in their order.
        joint_ids: The places of those in the arrays by joint.
        ranges: (2, actions). The lowest and the highest position in which each of those joints works.
        spans: The widths of those ranges.
        clip: The outputs are clipped to plus and minus this.
        config: The keys of a policy JSON that say all this.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        scales = action_scales(env.config, env.scene)
        self.joint_names = tuple(scales)
        self._scales = np.array(list(scales.values()))
        self.joint_ids = np.array([env.sim.joint_names.index(name) for name in scales])
        roles, start = env.scene.robot.roles, env.scene.setup.start_by_name()
        self.ranges = np.array([working_range(roles.joints[roles.names.index(n)], start[n]) for n in scales]).T
        self.spans: Array = np.maximum(self.ranges[1] - self.ranges[0], 1e-9)
        self._mode = next(iter(env.config.actions.values())).mode
        self.clip = _ACTION_CLIPS[self._mode]
        self.refresh()

    def refresh(self) -> None:
        """Read the task's settings again."""
        env = self._env
        setup, start = env.scene.setup, env.scene.setup.start_by_name()

        def by_joint(values: Array) -> dict[str, Any]:
            return dict(zip(self.joint_names, values.tolist(), strict=True))

        is_increment = self._mode == "increment"
        speed = getattr(env.config.env, "target_speed", 1.0)
        self.config = PolicyConfig(
            dt=env.step_dt,
            physics_dt=setup.dt,
            base_height=None if setup.fix_root_link else float(setup.model.root_pose[2, 3]),
            joints=self.joint_names,
            default_pos={name: start[name] for name in self.joint_names},
            action_mode=self._mode,
            action_scale=by_joint(self._scales * (self.spans * speed * env.step_dt if is_increment else 1)),
            action_clip=self.clip,
            action_filter=env.config.action.ema_alpha,
            target_limits=by_joint(self.ranges.T) if is_increment else {},
            observations=(),
            ground=setup.ground,
        )
        self.joints = PolicyJoints(self.config, start)
        self.rule = Actions(self.config, self.joints)


class ObservationInterface:
    """Computes what the policy and the critic observe.

    Attributes:
        all_terms: By name, each term in use as the task gives it and as a policy JSON has it. The policy's come first.
        terms: The policy's terms, as a policy JSON has them.
        sizes: How many numbers each of those has.
        command: What a policy JSON says of the command.
    """

    def __init__(self, env: "TaskEnv") -> None:
        self._env = env
        own, privileged = (
            [(name, term) for name, term in group.items() if not term.only_if or term.only_if(env)]
            for group in (env.config.observations, env.config.privileged_observations)
        )
        self._own = [term for _, term in own]
        named = own + privileged
        terms = [self._resolve(name, term) for name, term in named]
        given = {
            number: self._function_reading(name, term, terms[number])
            for number, (name, term) in enumerate(named)
            if callable(term.func)
        }
        self.command = _command_config(env)
        config = replace(env.actions.config, observations=tuple(terms), command=self.command)
        self._all = Observations(config, env.actions.joints, given)
        self.all_terms = {name: (term, resolved) for (name, term), resolved in zip(named, terms, strict=True)}
        self.terms = terms[: len(self._own)]
        self.sizes = [len(reading.elements) for reading in self._all.readings[: len(self._own)]]
        self.policy_size = sum(self.sizes)
        self.refresh()

    def refresh(self) -> None:
        """Read the terms' noise again."""
        self._noise = np.concatenate(
            [
                np.broadcast_to(own.noise * np.abs(term.scale), size)
                for own, term, size in zip(self._own, self.terms, self.sizes, strict=True)
            ],
            dtype=np.float32,
        )

    def compute(self, state: RobotState) -> Array:
        """All the terms without noise: first the policy's, and then the privileged ones."""
        return self._all.frame(state).astype(np.float32, order="C")

    def for_policy(self, values: Array) -> Array:
        """The policy's part of these values, with its noise if the env is randomised."""
        own = values[:, : self.policy_size]
        if not (self._env.is_randomized and self._noise.any()):
            return own
        return np.asarray(own + (2 * self._env.rng.random(own.shape, np.float32) - 1) * self._noise)

    def as_policy(self) -> PolicyConfig:
        """The policy JSON, less its files, with which a network observes and acts as it does here."""
        terms = tuple(own.exported_as or term for own, term in zip(self._own, self.terms, strict=True))
        return replace(self._env.actions.config, observations=terms, command=self.command, prop=_prop(self._env.scene))

    def _resolve(self, name: str, term: ObservationTerm) -> Term:
        env = self._env
        if callable(term.func):
            size = np.size(env.call("observation", name, term)) // env.num_envs
            return Term(term="external", name=name, size=size)
        values = {key: value(env) if callable(value) else value for key, value in term.params.items()}
        plain = {key: np.asarray(value).tolist() for key, value in values.items()}
        return parse(Term, {"term": term.func, **plain}, "key", f"observation.{name}.")

    def _function_reading(self, name: str, term: ObservationTerm, resolved: Term) -> Reading:
        def read(_: RobotState) -> Array:
            return np.reshape(self._env.call("observation", name, term), (self._env.num_envs, -1))

        return Reading(read, [str(number) for number in range(resolved.size or 0)], name)


def _command_config(env: "TaskEnv") -> CommandConfig:
    scene = env.scene
    term = next((term for term in env.config.commands.values() if term.kind), None)
    values: dict[str, Any] = {"kind": term.kind if term else "velocity", "frame": "base" if scene.legs else "world"}
    if scene.body:
        values |= {"body": scene.body.link, "point": scene.body.offset.tolist()}
    if scene.tool:
        values |= {"tool": scene.tool.link, "tool_point": scene.tool.offset.tolist()}
    if term and term.describe:
        values |= {key: np.asarray(value).tolist() for key, value in term.describe(env, **term.params).items()}
    return parse(CommandConfig, values, "key", "command.")


def _prop(scene: TaskScene) -> PropConfig | None:
    """A policy JSON can hold one prop. Those of the built-in tasks are boxes."""
    for name, prop in scene.props.items():
        box = prop.link.colliders[0]
        return PropConfig(
            name=name,
            pos=tuple(prop.pose[:3, 3].tolist()),
            rot=tuple(to_quaternion(prop.pose).tolist()),
            size=(2 * box.size[0], 2 * box.size[1], 2 * box.size[2]),
            mass=prop.link.inertial.mass,
            friction=box.friction,
        )
    return None
