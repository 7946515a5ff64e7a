"""Isaac Lab 3.0 with Newton. It needs no Kit, and runs on a CPU. Its quaternions are x, y, z, w."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from dex_isaac_mcp.engines.isaac.lab import (
    BodyState,
    JointOrder,
    JointProperties,
    PrimContact,
    StagedProp,
    StagedScene,
    articulation_config,
    from_row,
)
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.transforms import Array, from_quaternion
from dex_isaac_mcp.settings import DEFAULT_DT

# These reorder a pose, which is a position and a quaternion, between our w, x, y, z and Isaac Lab's x, y, z, w.
_TO_XYZW = [0, 1, 2, 4, 5, 6, 3]
_FROM_XYZW = [0, 1, 2, 6, 3, 4, 5]


class NewtonLab:
    """The `Lab` for Newton. That protocol documents the methods."""

    name = "Isaac Lab 3 with Newton"
    is_kit = False

    def __init__(self, device: str | None) -> None:
        import torch
        from isaaclab.app import launch_simulation

        self.device = device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        self._open_contexts = ExitStack()  # Never closed: the simulation lasts as long as the process.
        self._open_contexts.enter_context(launch_simulation(self._physics(DEFAULT_DT), {"device": self.device}))

    def _physics(self, dt: float) -> Any:
        from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg, NewtonShapeCfg

        solver = MJWarpSolverCfg(
            integrator="implicitfast", cone="elliptic", enable_multiccd=True, njmax=1000, nconmax=250
        )
        contacts = NewtonShapeCfg(ke=0.1 / dt**2, kd=1 / dt)  # Any stiffer, and a blocked finger keeps bouncing.
        return NewtonCfg(solver_cfg=solver, default_shape_cfg=contacts, use_cuda_graph=False)

    def build(self, world: StagedScene, props: Sequence[StagedProp]) -> None:
        """Build a new scene. Newton cannot add a body to a running one, so every change of props comes here."""
        from isaaclab import sim
        from isaaclab.assets import AssetBaseCfg, RigidObjectCfg
        from isaaclab.scene import InteractiveScene, InteractiveSceneCfg

        sim.SimulationContext.clear_instance()
        sim.create_new_stage()
        self._sim = sim.SimulationContext(
            sim.SimulationCfg(dt=world.dt, device=self.device, physics=self._physics(world.dt))
        )
        config = InteractiveSceneCfg(num_envs=1, env_spacing=1.0)
        config.robot = articulation_config(world, "{ENV_REGEX_NS}/Robot")
        if world.floor:
            config.floor = AssetBaseCfg(prim_path="/World/floor", spawn=sim.UsdFileCfg(usd_path=str(world.floor)))
        for prop in props:
            kind = RigidObjectCfg if prop.dynamic else AssetBaseCfg
            pose = np.array(prop.pose)[_TO_XYZW].tolist()
            start = kind.InitialStateCfg(pos=tuple(pose[:3]), rot=tuple(pose[3:]))
            spawn = sim.UsdFileCfg(usd_path=str(prop.file))
            setattr(config, prop.name, kind(prim_path="{ENV_REGEX_NS}/" + prop.name, spawn=spawn, init_state=start))
        self._scene = InteractiveScene(config)  # Newton finds no articulation outside one of these.
        self._sim.reset()
        self._sim.physics_manager.add_contact_sensor(body_names_expr=".*")  # Only then are contact forces worked out.
        self._robot = self._scene["robot"]
        self._dt = world.dt
        self._order = JointOrder(world, self._robot.joint_names, self.device)

    def write_properties(self, joints: JointProperties) -> None:
        """Write the gains and the armature. Newton has no velocity limit, and has read the friction from the USD."""
        robot, write = self._robot, self._order.write
        robot.write_joint_stiffness_to_sim_index(stiffness=write(joints.stiffness))
        robot.write_joint_damping_to_sim_index(damping=write(joints.damping))
        robot.write_joint_effort_limit_to_sim_index(limits=write(joints.effort))
        robot.write_joint_armature_to_sim_index(armature=write(joints.armature))

    def write_joints(self, positions: Array, speeds: Array) -> None:
        self._robot.write_joint_state_to_sim_index(
            position=self._order.write(positions), velocity=self._order.write(speeds)
        )

    def write_root(self, root: BodyState) -> None:
        self._write_body(self._robot, root)

    def write_prop(self, prop: StagedProp, body: BodyState) -> None:
        self._write_body(self._scene[prop.name], body)

    def step(self, targets: Array) -> None:
        self._robot.actuators.target_command.set_position_index(value=self._order.write(targets))
        self._robot.write_data_to_sim()
        self._sim.step(render=False)
        self._scene.update(self._dt)

    def read_joints(self) -> tuple[Array, Array]:
        data = self._robot.data
        return self._order.read(data.joint_pos.torch), self._order.read(data.joint_vel.torch)

    def read_root(self) -> BodyState:
        return _read_body(self._robot)

    def read_prop(self, prop: StagedProp) -> BodyState:
        return _read_body(self._scene[prop.name])

    def read_contacts(self) -> list[PrimContact]:
        manager = self._sim.physics_manager
        model = manager.get_model()
        contacts = manager.get_contacts()
        poses = manager.get_state_0().body_q.numpy()
        owners = model.shape_body.numpy()  # Each shape's body, which is negative for a static shape.
        forces = contacts.force.numpy()
        points = contacts.rigid_contact_point0.numpy()  # In the frame of the first shape's body, if it has one.
        pairs = np.column_stack([contacts.rigid_contact_shape0.numpy(), contacts.rigid_contact_shape1.numpy()])
        found = []
        for index, shapes in enumerate(pairs[: contacts.rigid_contact_count.numpy()[0]]):
            first, second = (model.shape_label[s] if owners[s] < 0 else model.body_label[owners[s]] for s in shapes)
            point = points[index].astype(float)
            body = owners[shapes[0]]
            if body >= 0:
                point = poses[body, :3] + from_quaternion(poses[body, _FROM_XYZW[3:]]) @ point
            found.append(PrimContact(first, second, forces[index, :3].astype(float), point))
        return found

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> None:
        """Leave drawing to the rasteriser. Newton's own camera would need a new scene for each picture size."""

    def _write_body(self, asset: Any, body: BodyState) -> None:
        asset.write_root_link_pose_to_sim_index(root_pose=self._order.row(body.pose[_TO_XYZW]))
        asset.write_root_com_velocity_to_sim_index(root_velocity=self._order.row(body.speed))


def _read_body(asset: Any) -> BodyState:
    return BodyState(from_row(asset.data.root_link_pose_w.torch)[_FROM_XYZW], from_row(asset.data.root_com_vel_w.torch))
