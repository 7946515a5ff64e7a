"""Isaac Lab 2.3 on Kit, with PhysX and RTX. Its quaternions are w, x, y, z.

This module has never been run: keep it thin.
tests/engines/test_kit_source.py checks it against Isaac Lab's signatures.
Stopping the simulation or making a new stage never returns in Kit, so the robot is built once in a process.
"""

import faulthandler
import math
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dex_isaac_mcp.engines.isaac.lab import (
    AT_REST,
    BodyState,
    JointOrder,
    JointProperties,
    PrimContact,
    StagedProp,
    StagedScene,
    articulation_config,
    from_row,
    to_row,
    wrench_rows,
)
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError, WrongStateError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.settings import Settings

if TYPE_CHECKING:
    from isaaclab.assets import Articulation
    from isaaclab.sim import SimulationContext

NO_TELEMETRY = "--/telemetry/enableAnonymousData=false --/structuredLog/enable=false --/crashreporter/enabled=false"

_FRAMES_AFTER_A_CUT = 24  # RTX builds a picture up over several frames.
_FRAMES_IN_MOTION = 2
_FRAMES_TO_WARM_UP = 600


def kit_step(dt: float) -> float:
    """Give the step to pass to Kit for `dt`, or refuse a `dt` that is not 1 divided by a whole number.

    Kit truncates 1 / dt to a whole number, and in floating point 1 / (1 / 210) is just under 210.
    """
    rate = round(1 / dt)
    if not math.isclose(dt * rate, 1, rel_tol=1e-6):
        message = f"Kit takes a whole number of steps a second, and a dt of {dt:g} s makes {1 / dt:g}"
        raise BadArgumentError(message, f"Give --dt 1/{rate}.")
    return (1 - 1e-12) / rate


def cannot_push_props() -> UnsupportedError:
    """Make the error for a force on a prop. Isaac Lab would need a tensor view for it, which cannot be made mid-run."""
    return UnsupportedError("Kit cannot push a prop", "Use the mujoco or the physx engine for this.")


class KitLab:
    """The `Lab` for Kit. That protocol documents the methods. Making one starts Kit, which needs NVIDIA's licence."""

    name = "Isaac Lab 2 on Kit"
    is_kit = True
    sim: "SimulationContext"
    _robot: "Articulation"
    _product: Any
    _annotator: Any

    def __init__(self, device: str | None, gui: bool, settings: Settings) -> None:
        settings.require_licence()
        os.environ["OMNI_KIT_ACCEPT_EULA"] = "YES"
        if not settings.telemetry:
            os.environ["OMNI_TELEMETRY_DISABLE_ANONYMOUS_DATA"] = "1"
        del sys.argv[1:]  # Kit would take the daemon's flags for its own.
        from isaaclab.app import AppLauncher

        # One robot steps faster on the CPU, and there Fabric copes with props that come and go. RTX has the GPU anyway.
        self.device = device or "cpu"
        # Without enable_cameras, PhysX never notices a prop that is spawned while it runs.
        extra = "" if settings.telemetry else NO_TELEMETRY
        self._launcher = AppLauncher(headless=not gui, enable_cameras=True, device=self.device, kit_args=extra)
        faulthandler.disable()  # The launcher's own handlers would hide a crash.
        for number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        faulthandler.enable()
        self._world: StagedScene | None = None
        self._spawned: dict[StagedProp, tuple[str, BodyState]] = {}  # Each prop's prim path and last known state.
        self._spawns = 0
        self._is_pushed = False
        self._output_size: tuple[int, int] | None = None
        self._last_shot: object = None

    def build(self, world: StagedScene, props: Sequence[StagedProp]) -> None:
        if self._world is None:
            self._build_once(world)
        for prop in [spawned for spawned in self._spawned if spawned not in props]:
            self._delete(prop)
        for prop in props:
            if prop not in self._spawned:
                self.write_prop(prop, BodyState(np.array(prop.pose), AT_REST))

    def _build_once(self, world: StagedScene) -> None:
        from isaaclab.assets import Articulation
        from isaaclab.sensors import ContactSensor, ContactSensorCfg
        from isaaclab.sim import SimulationCfg, SimulationContext, UsdFileCfg, get_current_stage, spawn_from_usd

        from dex_isaac_mcp.engines.isaac.lighting import Lighting

        # Isaac Lab's log files go to one folder for all users of a machine, which only the first of them can write.
        self.sim = SimulationContext(SimulationCfg(dt=kit_step(world.dt), device=self.device, save_logs_to_file=False))
        self.sim.set_setting("/physics/fabricUpdateVelocities", True)  # Isaac Lab's experience files turn it off.
        self._lighting = Lighting(get_current_stage())
        if world.floor:
            spawn_from_usd("/World/floor", UsdFileCfg(usd_path=str(world.floor)))
        (robot,) = world.robots
        self._robot = Articulation(articulation_config(robot, f"/World/{robot.name}", report_contacts=True))
        if robot.links_under:
            self._sensor = ContactSensor(ContactSensorCfg(prim_path=f"/World/{robot.name}/{robot.links_under}/.*"))
        self.sim.reset()
        self._order = JointOrder(world, 0, self._robot.joint_names, self.device)
        self._world = world
        self._dt = world.dt

    def write_properties(self, joints: JointProperties) -> None:
        write = self._order.write
        self._robot.write_joint_stiffness_to_sim(stiffness=write(joints.stiffness))
        self._robot.write_joint_damping_to_sim(damping=write(joints.damping))
        self._robot.write_joint_effort_limit_to_sim(limits=write(joints.effort))
        self._robot.write_joint_velocity_limit_to_sim(limits=write(joints.velocity))
        self._robot.write_joint_armature_to_sim(armature=write(joints.armature))
        # These are efforts, whatever their names say. They are written in one call, because PhysX refuses a static
        # friction that is below the dynamic one.
        self._robot.write_joint_friction_coefficient_to_sim(
            joint_friction_coeff=write(joints.friction),
            joint_dynamic_friction_coeff=write(joints.friction),
            joint_viscous_friction_coeff=write(joints.viscous_friction),
        )

    def write_joints(self, positions: Array, speeds: Array) -> None:
        self._robot.write_joint_state_to_sim(position=self._order.write(positions), velocity=self._order.write(speeds))

    def write_root(self, robot: int, root: BodyState) -> None:
        self._robot.write_root_link_pose_to_sim(root_pose=to_row(root.pose, self.device))
        self._robot.write_root_com_velocity_to_sim(root_velocity=to_row(root.speed, self.device))

    def write_prop(self, prop: StagedProp, body: BodyState) -> None:
        """Move a prop by spawning it again. A tensor view could move it, but one made mid-run crashes CUDA."""
        from isaaclab.sim import UsdFileCfg, spawn_from_usd

        from dex_isaac_mcp.engines.isaac.staging import set_start_velocity

        if prop in self._spawned:
            _, last_state = self._spawned[prop]
            if np.array_equal(last_state.pose, body.pose) and np.array_equal(last_state.speed, body.speed):
                return
            self._delete(prop)
        self._spawns += 1
        path = f"/World/Props/{prop.name}_{self._spawns}"
        pose = body.pose.tolist()
        prim = spawn_from_usd(
            path, UsdFileCfg(usd_path=str(prop.file)), translation=tuple(pose[:3]), orientation=tuple(pose[3:])
        )
        if prop.dynamic:
            set_start_velocity(prim, body.speed)
        self._spawned[prop] = path, body
        self._flush_changes()

    def _delete(self, prop: StagedProp) -> None:
        from isaaclab.sim import delete_prim

        delete_prim(self._spawned.pop(prop)[0])
        self._flush_changes()

    def _flush_changes(self) -> None:
        """Make Kit notice added and deleted prims. PhysX goes first, since Fabric indexes only bodies that exist."""
        from omni.physx import get_physx_simulation_interface

        get_physx_simulation_interface().flush_changes()
        self.sim.render()

    def write_commands(self, velocities: Array, efforts: Array) -> None:
        self._robot.set_joint_velocity_target(target=self._order.write(velocities))
        self._robot.set_joint_effort_target(target=self._order.write(efforts))

    def push_links(self, robot: int, wrenches: Mapping[str, Array]) -> None:
        forces, torques = wrench_rows(wrenches, self._robot.body_names, self.device)
        self._robot.set_external_force_and_torque(forces=forces, torques=torques)
        self._is_pushed = bool(wrenches)

    def push_prop(self, prop: StagedProp, wrench: Array) -> None:
        raise cannot_push_props()

    def step(self, targets: Array) -> None:
        if not self.sim.is_playing():  # After Kit's own Pause button, a step would wait for ever.
            self.sim.play()
        self._robot.set_joint_position_target(target=self._order.write(targets))
        self._robot.write_data_to_sim()
        self.sim.step(render=False)
        self._robot.update(dt=self._dt)
        if self._is_pushed:  # Isaac Lab would apply it in every step from now on.
            self.push_links(0, {})

    def read_joints(self) -> tuple[Array, Array]:
        return self._order.read(self._robot.data.joint_pos), self._order.read(self._robot.data.joint_vel)

    def read_root(self, robot: int) -> BodyState:
        return BodyState(from_row(self._robot.data.root_link_pose_w), from_row(self._robot.data.root_com_vel_w))

    def read_root_centre(self, robot: int) -> Array:
        return np.asarray(from_row(self._robot.data.body_com_pos_b)[0])

    def read_joint_wrenches(self) -> dict[str, Array]:
        """Read the force and the torque in the joint that carries each rigid body, by the body's prim name.

        Each acts on the joint's body1, and is given in the joint's frame on that body, about its origin. Isaac Lab's
        docstring says the parent's frame, but PhysX's `getLinkIncomingJointForce` does as is said here.
        """
        wrenches = from_row(self._robot.data.body_incoming_joint_wrench_b)
        return dict(zip(self._robot.body_names, wrenches, strict=True))

    def read_prop(self, prop: StagedProp) -> BodyState:
        """Read a prop from Fabric, because its USD transform stays where it was spawned. Fabric has rad/s."""
        from isaaclab.sim import get_current_stage
        from usdrt import Rt

        self.sim.forward()
        path = self._spawned[prop][0]
        prim = get_current_stage(fabric=True).GetPrimAtPath(path)
        matrix = Rt.Xformable(prim).GetFabricHierarchyWorldMatrixAttr().Get()
        rotation = matrix.ExtractRotationQuat()
        body = BodyState(
            np.array([*matrix.ExtractTranslation(), rotation.GetReal(), *rotation.GetImaginary()]),
            np.array(
                [*prim.GetAttribute("physics:velocity").Get(), *prim.GetAttribute("physics:angularVelocity").Get()]
            ),
        )
        self._spawned[prop] = path, body
        return body

    def read_contacts(self) -> list[PrimContact]:
        """Read each link's total normal force. Forces by pair would need a tensor view for each prop."""
        assert self._world
        (robot,) = self._world.robots
        if not robot.links_under:
            raise UnsupportedError(
                "Kit reports contacts only for a robot whose links all have the same parent prim",
                "Use the mujoco engine to read this robot's contacts.",
            )
        self._sensor.update(dt=self._dt, force_recompute=True)
        forces = zip(self._sensor.body_names, from_row(self._sensor.data.net_forces_w), strict=True)
        return [PrimContact(f"/World/{robot.name}/{name}", None, force, None) for name, force in forces]

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> Array:
        import omni.replicator.core as rep

        shot = camera, size, backdrop
        frames = _FRAMES_IN_MOTION if shot == self._last_shot else _FRAMES_AFTER_A_CUT
        self._lighting.arrange(camera, size, backdrop)
        if size != self._output_size:
            if self._output_size:  # Every product that exists is rendered at every update.
                self._annotator.detach()  # With no argument, because in a list it takes only paths, and no product.
                self._product.destroy()
                self._output_size = None
            self._product = rep.create.render_product(self._lighting.camera_path, size)
            self._annotator = rep.AnnotatorRegistry.get_annotator("rgb", device="cpu")
            self._annotator.attach([self._product])
            self._output_size = size
        self._last_shot = shot
        for _ in range(_FRAMES_TO_WARM_UP):
            self.sim.render()
            pixels = np.asarray(self._annotator.get_data())
            if pixels.size > 0:
                frames -= 1
            if not frames:
                return pixels[:, :, :3].copy()
        raise WrongStateError(
            "the RTX renderer gives no picture", "It may still be compiling shaders. Try again in a minute."
        )
