"""Finds what stands for a built-in function in Isaac Lab: its own term if the two agree, or else a template."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from dex_isaac_mcp.config.policy import Term
from dex_isaac_mcp.tasks import cube, lift, velocity
from dex_isaac_mcp.tasks.env import TaskEnv
from dex_isaac_mcp.tasks.mdp import events, observations, rewards, terminations
from dex_isaac_mcp.train.isaac_package import library
from dex_isaac_mcp.train.isaac_package.assets import Assets
from dex_isaac_mcp.train.isaac_package.own_terms import NotCarriedError
from dex_isaac_mcp.train.isaac_package.source import Call, Name
from dex_isaac_mcp.train.tools.tasks import IsaacLabRelease

_SAME_NAME = (
    *(rewards.is_alive, rewards.ang_vel_xy_l2, rewards.flat_orientation_l2, rewards.action_rate_l2),
    *(rewards.joint_vel_l2, rewards.joint_torques_l2, terminations.time_out, terminations.bad_orientation),
)
_SAME_ON_LEVEL_GROUND = (rewards.base_height_l2, terminations.root_height_below_minimum)
_ONLY_FOR_ROUGH_GROUND = (velocity.terrain_out_of_bounds, velocity.terrain_levels, velocity.terrain_level)
_RUNNER_TERMS = {
    "projected_gravity": "projected_gravity",
    "joint_pos": "joint_pos_rel",
    "joint_pos_abs": "joint_pos",
    "joint_vel": "joint_vel",
    "last_action": "last_action",
    "time": "current_time_s",
}
_NO_RANGE = (0.0, 0.0)


class Counterpart(NamedTuple):
    """A function of the package, and its parameters. Isaac Lab's own begin with `mdp.`."""

    func: str
    params: dict[str, Any]


class Counterparts:
    """The counterparts in one task."""

    def __init__(self, env: TaskEnv, assets: Assets, release: IsaacLabRelease) -> None:
        self._env = env
        self._assets = assets
        self._release = release
        self.command_name = next((name for name, term in env.config.commands.items() if term.kind), None)

    def is_idle(self, func: Callable[..., Any]) -> bool:
        """Whether a term does nothing in this task."""
        return func in _ONLY_FOR_ROUGH_GROUND and not self._env.scene.terrain

    def of_function(self, func: Callable[..., Any], params: dict[str, Any]) -> Counterpart | None:
        """Give None for a function that has no counterpart, as a user's own has not."""
        if func is cube.turn_gravity and self._release == "2.3":
            raise NotCarriedError("gives each env its own gravity, which PhysX cannot do. Isaac Lab 3.0 can")
        if own := self._isaac_labs_own(func, params):
            return own
        if func is velocity.place_on_ground and not self._env.scene.terrain:
            return Counterpart("terms.velocity.note_start", {})
        package, _, module = getattr(func, "__module__", "").rpartition(".")
        is_ours = package.startswith("dex_isaac_mcp.tasks") and inspect.isfunction(func)
        if is_ours and library.has_term(module, func.__name__):
            return Counterpart(f"terms.{module}.{func.__name__}", params)
        return None

    def of_runner_term(self, term: Term) -> Counterpart:
        """The counterpart of an observation that is one of the policy runner's, before its offset, clip and scale."""
        params: dict[str, Any] = {}
        match term.term:
            case "base_lin_vel":
                return Counterpart("terms.observations.base_link_lin_vel" + ("_w" if term.frame == "world" else ""), {})
            case "base_ang_vel":
                return Counterpart("mdp.root_ang_vel_w" if term.frame == "world" else "mdp.base_ang_vel", {})
            case "base_height" if not self._env.scene.terrain:
                return Counterpart("mdp.base_pos_z", {})
            case "command" if self.command_name is None:
                return Counterpart("terms.state.command", {})
            case "command" if term.order == "xyzw" and self._env.command.shape[1] > 3:
                return Counterpart("terms.observations.command_with_w_last", {})
            case "command":
                return Counterpart("mdp.generated_commands", {"command_name": self.command_name})
            case "joint_pos" | "joint_pos_abs" | "joint_vel" | "joint_target_error":
                params = {"asset_cfg": self._joints(term.joints)}
            case "clock_sin" | "clock_cos":
                params = {"period": term.period, "phases": term.phases, "off_below": term.off_below}
            case "base_quat" | "body_quat":
                params = {"order": term.order}
            case "height_scan":
                params = {"grid": term.grid or (term.size, 1), "spacing": term.spacing if term.grid else 0.0}
            case "constant":
                params = {"values": term.values}
        if term.term in _RUNNER_TERMS:
            return Counterpart(f"mdp.{_RUNNER_TERMS[term.term]}", params)
        return Counterpart(f"terms.observations.{term.term}", params)

    def _joints(self, names: tuple[str, ...] | None = None) -> Call:
        """Some joints in their order; by default, the policy's."""
        listed = [self._assets.joints[name] for name in names] if names else Name("POLICY_JOINTS")
        return Call("SceneEntityCfg", "robot", joint_names=listed, preserve_order=True)

    def _isaac_labs_own(self, func: Callable[..., Any], given: dict[str, Any]) -> Counterpart | None:
        scene = self._env.scene
        params: dict[str, Any]
        if func in _SAME_NAME or (func in _SAME_ON_LEVEL_GROUND and not scene.terrain):
            return Counterpart(f"mdp.{func.__name__}", given)
        match func:
            case rewards.track_ang_vel_z_exp if self.command_name:
                return Counterpart("mdp.track_ang_vel_z_exp", {"command_name": self.command_name, **given})
            case observations.joint_effort:
                return Counterpart("mdp.joint_effort", {"asset_cfg": self._joints(tuple(self._assets.joints))})
            case velocity.base_has_sunk if scene.legs and not scene.terrain:
                height = given["share"].times(scene.legs.base_height)
                return Counterpart("mdp.root_height_below_minimum", {"minimum_height": height})
            case events.reset_joints_by_offset:
                ranges = {"position_range": given["position_range"], "velocity_range": _NO_RANGE}
                return Counterpart("mdp.reset_joints_by_offset", {**ranges, "asset_cfg": self._joints()})
            case events.reset_root_state_uniform:
                speeds = dict.fromkeys("xy", given["velocity_range"])
                params = {"pose_range": {"yaw": given["yaw_range"]}, "velocity_range": speeds}
                return Counterpart("mdp.reset_root_state_uniform", params)
            case lift.place_cube:
                area = (-scene.constants["area"] / 2, scene.constants["area"] / 2)
                ranges = {"pose_range": {"x": area, "y": area, "yaw": given["yaw_range"]}, "velocity_range": {}}
                return Counterpart(
                    "mdp.reset_root_state_uniform", {**ranges, "asset_cfg": Call("SceneEntityCfg", "cube")}
                )
            case events.push_by_setting_velocity:
                speeds = dict.fromkeys("xy", given["velocity_range"])
                return Counterpart("mdp.push_by_setting_velocity", {"velocity_range": speeds})
            case events.randomize_rigid_body_mass:
                ranges = {"mass_distribution_params": given["scale_range"], "operation": "scale"}
                return Counterpart(
                    "mdp.randomize_rigid_body_mass", {**ranges, "asset_cfg": Call("SceneEntityCfg", "robot")}
                )
            case events.randomize_rigid_body_com:
                link = given.get("body") or scene.setup.model.links[0].name
                if link in scene.props:
                    raise NotCarriedError("moves a prop's centre of mass, and Isaac Lab's term moves only a robot's")
                body = Call("SceneEntityCfg", "robot", body_names=self._assets.bodies[link])
                params = {"com_range": dict.fromkeys("xyz", given["com_range"]), "asset_cfg": body}
                return Counterpart("mdp.randomize_rigid_body_com", params)
            case events.randomize_actuator_gains:
                ranges = {f"{gain}_distribution_params": given[f"{gain}_range"] for gain in ("stiffness", "damping")}
                params = {**ranges, "operation": "scale", "asset_cfg": Call("SceneEntityCfg", "robot")}
                return Counterpart("mdp.randomize_actuator_gains", params)
        return None
