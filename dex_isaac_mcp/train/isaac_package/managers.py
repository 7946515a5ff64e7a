"""Turns a task's terms into the configs of Isaac Lab's managers."""

import keyword
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dex_isaac_mcp.config.policy import Term
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.tasks import lift
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp import events
from dex_isaac_mcp.tasks.policy_interface import action_scales, joints_by_action
from dex_isaac_mcp.tasks.terms import EventTerm, ObservationTerm
from dex_isaac_mcp.train.isaac_package.assets import Assets
from dex_isaac_mcp.train.isaac_package.counterparts import Counterpart, Counterparts
from dex_isaac_mcp.train.isaac_package.own_terms import NotCarriedError, OwnTerms
from dex_isaac_mcp.train.isaac_package.source import Call, Linked, Name, NoLiteralError, source_of
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

Fields = dict[str, Call]

# Names that a config class has already, or that its terms are written with.
_RESERVED = {
    *("copy", "replace", "validate", "to_dict", "from_dict", "enable_corruption", "history_length", "history_order"),
    *("concatenate_terms", "concatenate_dim", "flatten_history_dim", "mdp", "terms", "modifiers", "np"),
    *("reset_scene", "begin_episode", "reset_to_rest", "remember_body_pose"),
}
_NUMPY_RUNNERS = {"observation": "observation", "command": "command", "event": "event"}
# Isaac Lab's own versions of these start from the default state, where ours add to what earlier events have made.
_FROM_THE_DEFAULT = (events.reset_joints_by_offset, events.reset_root_state_uniform, lift.place_cube)


class Managers:
    """A task's terms as configs. Raises `UnsupportedError`, naming every term that cannot be exported.

    Args:
        config: The task that `env` runs, read afresh: running its terms may have changed variables of its file.
        is_steered: Whether a setting gets a place in the configs even while it has no effect, as a noise of 0 has not.

    Attributes:
        groups: The terms' configs by name, for `rewards`, `events`, `policy`, `critic` and so on. It lacks the actions.
        outcomes: For each term, as KIND.NAME, what it has become.
    """

    def __init__(
        self, env: TaskEnv, config: TaskConfig, assets: Assets, release: IsaacLabRelease, is_steered: bool
    ) -> None:
        self._env, self._config, self._assets = env, config, assets
        self._release, self._is_steered = release, is_steered
        self._counterparts = Counterparts(env, assets, release)
        self._settings = config.settings()
        self._refusals: list[str] = []
        self.own_terms = OwnTerms(env)
        self.command_name = self._counterparts.command_name
        self.outcomes: dict[str, str] = {}
        self.groups: dict[str, Fields] = {
            "commands": self._each("command", config.commands, self._command),
            "policy": self._each("observation", config.observations, self._observation),
            "critic": self._each("observation", config.privileged_observations, self._observation),
            "rewards": self._each("reward", config.rewards, self._reward),
            "terminations": self._each("termination", config.terminations, self._termination),
            "metrics": self._each("metric", config.metrics, self._metric),
        }
        all_events = self._each("event", config.events, self._event)
        self.groups["curriculum"] = {name: call for name, call in all_events.items() if call.function == "CurrTerm"}
        self.groups["events"] = self._first_events() | {
            name: call for name, call in all_events.items() if call.function != "CurrTerm"
        }
        for name in config.actions:
            with self._noting_refusal(f"the action term {name!r}"):
                _check_name(name)
        if self._refusals:
            hint = (
                "Change or remove each, and export again. Nothing was written. docs/guides/tasks-on-isaac-lab.md says "
                "what a term of your own may use."
            )
            raise UnsupportedError(f"{config.task} cannot be exported: {'; '.join(self._refusals)}", hint)

    @property
    def has_delay(self) -> bool:
        """Whether an event delays the targets."""
        fired = (self._config.events[name].func for name in self.groups["events"] if name in self._config.events)
        return events.randomize_actuator_delay in fired

    def actions(self, is_read: bool) -> Fields:
        """The action terms. `is_read` is whether another term reads their targets or their moving average."""
        env, config, names = self._env, self._config, self._assets.joints
        scales, spans = (
            action_scales(config, env.scene),
            dict(zip(env.actions.joint_names, env.actions.spans, strict=True)),
        )
        limits = dict(zip(env.actions.joint_names, env.actions.ranges.T, strict=True))
        couplings = env.scene.robot.roles.couplings
        is_plain = not (is_read or couplings or config.action.ema_alpha < 1)
        fields = {}
        for name, joints in joints_by_action(config, env.scene).items():
            is_increment = config.actions[name].mode == "increment"
            scale = {names[joint]: scales[joint] * (spans[joint] if is_increment else 1) for joint in joints}
            arguments: dict[str, Any] = {
                "asset_name": "robot",
                "joint_names": Name("POLICY_JOINTS") if len(joints) == len(scales) else list(scale),
                "preserve_order": True,
                "scale": scale if len(set(scale.values())) > 1 else float(scale[names[joints[0]]]),
            }
            function = "mdp.JointPositionActionCfg"
            if is_increment or not is_plain:
                function = "terms.actions.FilteredJointPositionActionCfg"
                arguments["ema_alpha"] = self._linked("action.ema_alpha")
                following = (each for each in couplings if each.leader in joints)
                arguments["followers"] = {names[c.follower]: (names[c.leader], c.ratio) for c in following} or None
            if is_increment:
                function = "terms.actions.IncrementalJointPositionActionCfg"
                arguments["speed"] = self._linked("env.target_speed") if "env.target_speed" in self._settings else None
                arguments["clip"] = {names[joint]: tuple(limits[joint]) for joint in joints}
            fields[name] = Call(function, **arguments)
            self.outcomes[f"action.{name}"] = _outcome(function)
        return fields

    def _each(self, kind: str, terms: Mapping[str, Any], convert: Callable[[str, Any], Call]) -> Fields:
        fields = {}
        for name, term in terms.items():
            if reason := self._why_idle(name, term):
                self.outcomes[f"{kind}.{name}"] = f"left out, because {reason}"
                continue
            path, line = term.place()
            with self._noting_refusal(f"the {kind} term {name!r} ({path}, line {line})"):
                _check_name(name)
                fields[name] = convert(name, term)
                self.outcomes[f"{kind}.{name}"] = _outcome(fields[name].kwargs["func"].text)
        return fields

    @contextmanager
    def _noting_refusal(self, subject: str) -> Iterator[None]:
        try:
            yield
        except NotCarriedError as error:
            self._refusals.append(f"{subject} {error}")

    def _why_idle(self, name: str, term: Any) -> str | None:
        if isinstance(term, EventTerm) and not self._env.is_enabled(term):
            return "env.randomize is false"
        if isinstance(term, ObservationTerm) and name not in self._env.observer.all_terms:
            return "this task does not use it"
        return "the ground is level" if self._counterparts.is_idle(term.func) else None

    def _linked(self, key: str) -> Linked:
        return Linked(key, self._settings[key].read())

    def _function(self, kind: str, name: str, term: Any, may_be_built_in: bool = True) -> dict[str, Any]:
        """The `func` and the `params` of a term's config."""
        params = {
            key: self._linked(f"{kind}.{name}.{key}") if f"{kind}.{name}.{key}" in self._settings else value
            for key, value in term.params.items()
        }
        try:
            source_of(params)
        except NoLiteralError as error:
            raise NotCarriedError(f"has a {error} among its params, which cannot be written as source") from None
        _check_params(params)
        found = self._counterparts.of_function(term.func, params) if may_be_built_in else None
        if not found:
            copy = Name(f"terms.own.{self.own_terms.add(term.func, name)}")
            runner = _NUMPY_RUNNERS.get(kind, "per_env")
            found = Counterpart(f"terms.numpy_env.{runner}", {"func": copy, "params": params})
        return {"func": Name(found.func), "params": found.params or None}

    def _reward(self, name: str, term: Any) -> Call:
        function = self._function("reward", name, term)
        weight = Linked(f"reward.{name}.weight", float(term.weight))
        return Call("RewTerm", func=function["func"], weight=weight, params=function["params"])

    def _termination(self, name: str, term: Any) -> Call:
        return Call("DoneTerm", **self._function("termination", name, term), time_out=term.time_out or None)

    def _metric(self, name: str, term: Any) -> Call:
        reduce = None if term.reduce == "last" else term.reduce
        return Call("MetricTermCfg", **self._function("metric", name, term), reduce=reduce)

    def _command(self, name: str, term: Any) -> Call:
        seconds = term.resampling_time_range and self._linked(f"command.{name}.resampling_time_range")
        function, size = self._function("command", name, term), self._env.commands[name].shape[1]
        return Call("terms.commands.SampledCommandCfg", **function, size=size, resampling_time_range=seconds)

    def _event(self, name: str, term: EventTerm) -> Call:
        is_first = term.func not in _FROM_THE_DEFAULT or self._starts_from_the_default(name, term)
        function = self._function("event", name, term, may_be_built_in=is_first)
        if term.func is events.randomize_rigid_body_com and term.mode != "startup" and self._release == "2.3":
            raise NotCarriedError('would add up its shifts in Isaac Lab 2.3. Give it the mode "startup"')
        if term.mode == "curriculum":
            return Call("CurrTerm", **function)
        seconds = term.interval_range_s and self._linked(f"event.{name}.interval_range_s")
        return Call(
            "EventTerm", func=function["func"], mode=term.mode, interval_range_s=seconds, params=function["params"]
        )

    def _starts_from_the_default(self, name: str, term: EventTerm) -> bool:
        """Whether an event is sure to find what it changes in its default state."""
        names = list(self._config.events)
        earlier = (self._config.events[each] for each in names[: names.index(name)])
        is_after_another = any(
            each.mode == "reset" and (each.func is term.func or not each.func.__module__.startswith("dex_isaac_mcp."))
            for each in earlier
        )
        return term.mode == "reset" and not is_after_another and self._env.scene.rest_positions is None

    def _first_events(self) -> Fields:
        """The events that put an env back as its scene starts."""
        reset = {"func": Name("mdp.reset_scene_to_default"), "mode": "reset", "params": {"reset_joint_targets": True}}
        fields = {"reset_scene": Call("EventTerm", **reset)}
        if self.own_terms.source():
            fields["begin_episode"] = Call("EventTerm", func=Name("terms.events.begin_episode"), mode="reset")
        if (rest := self._env.scene.rest_positions) is not None:
            params = {"positions": dict(zip(self._assets.joints.values(), rest, strict=True))}
            func = Name("terms.events.reset_joints_to_rest")
            fields["reset_to_rest"] = Call("EventTerm", func=func, mode="reset", params=params)
        return fields

    def _observation(self, name: str, term: ObservationTerm) -> Call:
        resolved = self._env.observer.all_terms[name][1]
        if callable(term.func):
            function = self._function("observation", name, term)
            if function["func"].text == "terms.numpy_env.observation":
                function["params"]["size"] = resolved.size
            elif np.ndim(term.func(self._env, **term.params)) == 1:
                inner = {"func": function["func"], "params": function["params"] or {}}
                function = {"func": Name("terms.observations.as_column"), "params": inner}
        elif resolved.term == "external":
            raise NotCarriedError("is `external`, which says nothing of how to compute it")
        else:
            found = self._counterparts.of_runner_term(resolved)
            function = {"func": Name(found.func), "params": found.params or None}
        key = f"observation.{name}.noise"
        has_noise = key in self._settings and self._env.is_randomized and (term.noise or self._is_steered)
        return Call("ObsTerm", **function, **_processing(resolved, self._linked(key) if has_noise else None))


def _processing(term: Term, noise: Linked | None) -> dict[str, Any]:
    """Here it is offset, clip, scale, tanh, noise. Isaac Lab applies its modifiers, and then noise, clip and scale."""
    modifiers = []
    scale, clip = None if term.scale == 1 else term.scale, term.clip
    if isinstance(term.offset, tuple):
        modifiers.append(_modifier("terms.observations.subtract", offset=term.offset))
    elif term.offset:
        modifiers.append(_modifier("modifiers.bias", value=-term.offset))
    if clip and (noise or term.tanh):
        modifiers.append(_modifier("modifiers.clip", bounds=clip))
        clip = None
    if term.tanh:
        modifiers.append(_modifier("terms.observations.squash", scale=term.scale))
        scale = None
        if noise and not isinstance(term.scale, tuple):
            noise = noise.times(abs(term.scale))
        elif noise and noise.value:
            raise NotCarriedError("has noise after a tanh with several scales. Give it one scale, or no noise")
        else:
            noise = None
    added = noise and Call("Unoise", n_min=noise.times(-1), n_max=noise)
    return {"modifiers": modifiers or None, "noise": added, "clip": clip, "scale": scale}


def _modifier(func: str, **params: Any) -> Call:
    return Call("modifiers.ModifierCfg", func=Name(func), params=params)


def _check_params(value: Any) -> None:
    """A config must survive Hydra."""
    if isinstance(value, np.ndarray):
        raise NotCarriedError("has an array among its params, which a config cannot hold. A tuple will do")
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        raise NotCarriedError("has a dict among its params whose keys are not text, which a config cannot hold")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ():
        _check_params(item)


def _check_name(name: str) -> None:
    if keyword.iskeyword(name) or name in _RESERVED or name.startswith("__"):
        raise NotCarriedError("has a name that a field of Isaac Lab's config cannot have")


def _outcome(func: str) -> str:
    if func.startswith("mdp."):
        return f"Isaac Lab's {func}"
    return (
        "copied into terms/own.py, and run on numpy copies of the state"
        if ".numpy_env." in func
        else f"written out as {func}"
    )
