"""Writes a package's env_cfg.py, and the modules of terms that it needs."""

import math
import re
import textwrap
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.models.chains import Tip
from dex_isaac_mcp.tasks.config import TaskConfig
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.train.isaac_package import library
from dex_isaac_mcp.train.isaac_package.assets import GROUND_FRICTION, Assets
from dex_isaac_mcp.train.isaac_package.managers import Managers
from dex_isaac_mcp.train.isaac_package.source import Call, Linked, Name, links_in, source_of
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

# Where a live env keeps each group of configs.
_PLACES = {
    "task": ("cfg", "task"),
    "policy": ("observation_manager", "cfg", "policy"),
    "curriculum": ("curriculum_manager", "cfg"),
    **{f"{kind}s": (f"{kind}_manager", "cfg") for kind in ("action", "command", "event", "reward", "termination")},
}
_CONSTANTS = {
    "centre": "The centre of the box of goals, in m.",
    "edge": "The cube's edge, in m.",
    "goal": "Where the cube is to be brought, in m.",
    "pointing": "The direction of the fingers, in the tool's frame.",
}
_FEWEST_CONTACTS, _MOST_CONTACTS = 48, 250
_ROWS_PER_CONTACT = 4
_TRIANGLE_PAIRS = 2_500_000  # What Isaac Lab's own rough tasks allow for 4,096 envs.


class Fact(NamedTuple):
    """A field of the config's `task`: something that the terms read, and a sentence on what it is."""

    value: Any
    doc: str


class EnvConfig:
    """All that the template of env_cfg.py is filled in with.

    Attributes:
        modules: The source of each module of the package's `terms`.
        groups: The fields of each config class.
        facts: Those of the class `TaskCfg`.
    """

    def __init__(
        self, env: TaskEnv, config: TaskConfig, assets: Assets, release: IsaacLabRelease, is_steered: bool
    ) -> None:
        self._env, self._assets, self._is_3 = env, assets, release == "3.0"
        self._managers = managers = Managers(env, config, assets, release, is_steered)
        self._is_steered = is_steered
        self.outcomes = managers.outcomes
        self.groups: dict[str, dict[str, Any]] = {"scene": assets.configs(), **managers.groups}
        self.facts: dict[str, Fact] = {}
        needed = self._term_modules()
        self.groups["actions"] = managers.actions(is_read="actions" in needed)
        own_reads = managers.own_terms.attributes
        if "def last_body_pose" in needed.get("state", "") and env.scene.body:
            func = Name("terms.events.remember_body_pose")
            self.groups["events"]["remember_body_pose"] = Call("EventTerm", func=func, mode="step")
        text = "".join(self._term_modules().values()) + (library.TEMPLATES / "env.py").read_text("utf-8")
        read = set(re.findall(r"cfg\.task\.(\w+)", text))
        options = {each.name for each in fields(config.env)}
        read |= options if is_steered else options & own_reads
        has_frames = is_steered or bool({"body_pos_w", "body_rot_w"} & own_reads)
        self.facts = {name: fact for name, fact in self._all_facts(config, has_frames).items() if name in read}
        self.modules = self._term_modules()
        if own := managers.own_terms.source():
            self.modules["own"] = own

    def template_values(self) -> dict[str, Any]:
        """The names that the template uses."""
        env = self._env
        dt, steps = env.scene.setup.dt, env.max_episode_length
        decimation = round(env.step_dt / dt)
        seconds = round(steps * env.step_dt, 6)
        if math.ceil(seconds / (dt * decimation)) > steps:  # Isaac Lab rounds up.
            seconds = round(seconds - 1e-5, 6)
        sim = Call("SimulationCfg", dt=Name(repr(dt)), render_interval=decimation)
        if self._is_3:
            sim.kwargs["physics"] = self._newton()
            if self._managers.has_delay:
                sim.kwargs["use_newton_actuators"] = False
        return {
            "groups": {
                group: {name: source_of(value) for name, value in members.items()}
                for group, members in self.groups.items()
            },
            "facts": [(name, source_of(fact.value), textwrap.wrap(fact.doc, 114)) for name, fact in self.facts.items()],
            "policy_joints": source_of([self._assets.joints[name] for name in env.actions.joint_names]),
            "robot_constant": self._assets.robot_constant,
            "sim": source_of(sim),
            "has_delay": self._is_3 and self._managers.has_delay,
            "decimation": decimation,
            "episode_seconds": seconds,
            "randomizing": [
                (group, name)
                for group in ("events", "curriculum")
                for name in self.groups[group]
                if name in env.config.events and env.config.events[name].randomizes
            ],
        }

    def links(self) -> dict[str, list[tuple[tuple[str, ...], float]]]:
        """For each of the task's settings, where a live env has it, and the factor on it there."""
        groups = self.groups | {"task": {name: fact.value for name, fact in self.facts.items()}}
        found: dict[str, list[tuple[tuple[str, ...], float]]] = {}
        for group, place in _PLACES.items():
            for linked, path in links_in(groups[group], place):
                found.setdefault(linked.key, []).append((path, linked.factor))
        return found

    def _term_modules(self) -> dict[str, str]:
        text = source_of([self.groups, [fact.value for fact in self.facts.values()]])
        wanted = [pair for pair in re.findall(r"\bterms\.(\w+)\.(\w+)", text) if pair[0] != "own"]
        if self._is_steered:  # A reward that is added to the live run is written for numpy arrays.
            wanted.append(("numpy_env", "per_env"))
        return library.term_modules(wanted, is_rough=bool(self._env.scene.terrain))

    def _all_facts(self, config: TaskConfig, has_frames: bool) -> dict[str, Fact]:
        env, assets = self._env, self._assets
        scene, legs = env.scene, env.scene.legs
        settings = {key.removeprefix("env."): (key, each) for key, each in config.settings().items()}
        facts = {
            name: Fact(Linked(key, setting.read()), setting.doc.partition(". ")[0].removesuffix(".") + ".")
            for name, (key, setting) in settings.items()
            if key.startswith("env.")
        }
        for name, doc in _CONSTANTS.items():
            if name in scene.constants:
                value = scene.constants[name]
                facts[name] = Fact(tuple(value.round(8)) if isinstance(value, np.ndarray) else value, doc)
        if legs:
            facts |= {
                "gait_period": Fact(legs.period, "The seconds that a stride takes."),
                "gait_phases": Fact(tuple(legs.phases), "When in a stride each foot lifts, in periods."),
                "swing_height": Fact(legs.swing_height, "How high a foot is to be lifted, in m."),
                "stance_height": Fact(legs.base_height, "The height of the base in the stance, in m."),
                "stance_widths": Fact(tuple(legs.rest_positions[:, 1]), "How far to the left each foot stands, in m."),
            }
        ranges = zip(env.actions.joint_names, env.actions.ranges.T, strict=True)
        frames = [*scene.setup.model.frame_names, *scene.props] if has_frames else []
        if_present = {
            "soles": Fact(legs and [assets.frame(sole) for sole in legs.soles], "Each foot's underside."),
            "body": Fact(scene.body and assets.frame(scene.body), "What is to reach the goal."),
            "tool": Fact(scene.tool and assets.frame(scene.tool), "The point between the fingers."),
            "contact_bodies": Fact(
                [assets.bodies[link] for link in scene.contact_links], "The feet or fingers whose contacts are read."
            ),
            "frames": Fact(
                {name: assets.frame(Tip(name, np.zeros(3))) for name in frames}, "The links, frames and props by name."
            ),
        }
        facts |= {name: fact for name, fact in if_present.items() if fact.value}
        is_renamed = list(assets.joints) != list(assets.joints.values())
        return facts | {
            "joint_ranges": Fact(
                {assets.joints[name]: tuple(ends) for name, ends in ranges},
                "The joints that the policy moves, in its order, with the ranges in which they work.",
            ),
            "joint_names": Fact(list(assets.joints.values()), "All joints, in the order of the robot's file."),
            "file_joint_names": Fact(
                list(assets.joints) if is_renamed else Name("joint_names"), "Their names in that file."
            ),
            "command_name": Fact(self._managers.command_name, "The command that the policy follows."),
            "action_clip": Fact(env.actions.clip, "The policy's outputs are clipped to plus and minus this."),
            "staggers_episodes": Fact(
                config.staggers_episodes,
                "Whether the first episodes are cut to random lengths, and count in no metric.",
            ),
            "is_evaluating": Fact(False, "Whether the episodes are those that a policy is scored on."),
        }

    def _newton(self) -> Call:
        """Contacts are as stiff as those of the isaac engine. The room for them grows with the colliders."""
        scene = self._env.scene
        model, dt = scene.setup.model, scene.setup.dt
        colliders = sum(len(link.colliders) for link in model.links)
        contacts = int(np.clip(colliders * (4 if scene.props else 2), _FEWEST_CONTACTS, _MOST_CONTACTS))
        if scene.terrain:  # A shape touches each triangle under it by itself.
            contacts = _MOST_CONTACTS
        solver = Call(
            "MJWarpSolverCfg",
            integrator="implicitfast",
            cone="elliptic" if scene.props else "pyramidal",
            enable_multiccd=bool(scene.props),
            nconmax=contacts,
            njmax=_ROWS_PER_CONTACT * contacts + 2 * len(model.movable),
        )
        shapes = Call("NewtonShapeCfg", ke=0.1 / dt**2, kd=1 / dt)
        if not scene.terrain:
            return Call("NewtonCfg", solver_cfg=solver, default_shape_cfg=shapes)
        shapes.kwargs["mu"] = GROUND_FRICTION  # Newton's height field takes this, and not the terrain's own.
        solver.kwargs["use_mujoco_contacts"] = False  # With MuJoCo's own, more robots fall on a height field.
        pairs = Call("NewtonCollisionPipelineCfg", max_triangle_pairs=_TRIANGLE_PAIRS)
        return Call("NewtonCfg", solver_cfg=solver, default_shape_cfg=shapes, collision_cfg=pairs)
