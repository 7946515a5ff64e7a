"""Isaac Lab 3.0 with Newton. It needs no Kit, and runs on a CPU. Its quaternions are x, y, z, w."""

from collections.abc import Mapping, Sequence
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
    to_row,
    wrench_rows,
)
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop
from dex_isaac_mcp.models.transforms import Array, from_quaternion
from dex_isaac_mcp.settings import DEFAULT_DT

# These reorder a pose, which is a position and a quaternion, between our w, x, y, z and Isaac Lab's x, y, z, w.
_TO_XYZW = [0, 1, 2, 4, 5, 6, 3]
_FROM_XYZW = [0, 1, 2, 6, 3, 4, 5]
_CONTACTS_PER_ROBOT = 250
_CONSTRAINTS_PER_ROBOT = 1000


class NewtonLab:
    """The `Lab` for Newton. That protocol documents the methods."""

    name = "Isaac Lab 3 with Newton"
    is_kit = False

    def __init__(self, device: str | None) -> None:
        import torch
        from isaaclab.app import launch_simulation

        self.device = device or ("cuda:0" if torch.cuda.is_available() else "cpu")
        self._open_contexts = ExitStack()  # Never closed: the simulation lasts as long as the process.
        self._open_contexts.enter_context(launch_simulation(self._physics(DEFAULT_DT, 1), {"device": self.device}))

    def _physics(self, dt: float, robots: int) -> Any:
        from isaaclab_newton.physics import MJWarpSolverCfg, NewtonCfg, NewtonShapeCfg

        solver = MJWarpSolverCfg(
            integrator="implicitfast",
            cone="elliptic",
            enable_multiccd=True,
            njmax=_CONSTRAINTS_PER_ROBOT * robots,
            nconmax=_CONTACTS_PER_ROBOT * robots,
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
            sim.SimulationCfg(dt=world.dt, device=self.device, physics=self._physics(world.dt, len(world.robots)))
        )
        config = InteractiveSceneCfg(num_envs=1, env_spacing=1.0)
        for robot in world.robots:
            setattr(config, robot.name, articulation_config(robot, "{ENV_REGEX_NS}/" + robot.name))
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
        self._dt = world.dt
        self._robots = [self._scene[robot.name] for robot in world.robots]
        self._orders = [
            JointOrder(world, index, robot.joint_names, self.device) for index, robot in enumerate(self._robots)
        ]

    def write_properties(self, joints: JointProperties) -> None:
        """Write the gains and the armature. Newton has no velocity limit, and has read the friction from the USD."""
        for robot, order in zip(self._robots, self._orders, strict=True):
            robot.write_joint_stiffness_to_sim_index(stiffness=order.write(joints.stiffness))
            robot.write_joint_damping_to_sim_index(damping=order.write(joints.damping))
            robot.write_joint_effort_limit_to_sim_index(limits=order.write(joints.effort))
            robot.write_joint_armature_to_sim_index(armature=order.write(joints.armature))

    def write_joints(self, positions: Array, speeds: Array) -> None:
        for robot, order in zip(self._robots, self._orders, strict=True):
            robot.write_joint_state_to_sim_index(position=order.write(positions), velocity=order.write(speeds))

    def write_root(self, robot: int, root: BodyState) -> None:
        self._write_body(self._robots[robot], root)

    def write_prop(self, prop: StagedProp, body: BodyState) -> None:
        self._write_body(self._scene[prop.name], body)

    def write_commands(self, velocities: Array, efforts: Array) -> None:
        for robot, order in zip(self._robots, self._orders, strict=True):
            robot.actuators.target_command.set_velocity_index(value=order.write(velocities))
            robot.actuators.target_command.set_effort_index(value=order.write(efforts))

    def push_links(self, robot: int, wrenches: Mapping[str, Array]) -> None:
        self._push(self._robots[robot], wrenches)

    def push_prop(self, prop: StagedProp, wrench: Array) -> None:
        asset = self._scene[prop.name]
        self._push(asset, {asset.body_names[0]: wrench})
        asset.write_data_to_sim()

    def step(self, targets: Array) -> None:
        for robot, order in zip(self._robots, self._orders, strict=True):
            robot.actuators.target_command.set_position_index(value=order.write(targets))
            robot.write_data_to_sim()
        self._sim.step(render=False)
        self._scene.update(self._dt)

    def read_joints(self) -> tuple[Array, Array]:
        positions, speeds = [], []
        for robot, order in zip(self._robots, self._orders, strict=True):
            positions.append(order.read(robot.data.joint_pos.torch))
            speeds.append(order.read(robot.data.joint_vel.torch))
        return np.concatenate(positions), np.concatenate(speeds)

    def read_root(self, robot: int) -> BodyState:
        return _read_body(self._robots[robot])

    def read_root_centre(self, robot: int) -> Array:
        return np.asarray(from_row(self._robots[robot].data.body_com_pos_b.torch)[0])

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
            first, second = (_prim_path(model, shape, owners[shape]) for shape in shapes)
            point = points[index].astype(float)
            body = owners[shapes[0]]
            if body >= 0:
                point = poses[body, :3] + from_quaternion(poses[body, _FROM_XYZW[3:]]) @ point
            found.append(PrimContact(first, second, forces[index, :3].astype(float), point))
        return found

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> None:
        """Leave drawing to the rasteriser. Newton's own camera would need a new scene for each picture size."""

    def _write_body(self, asset: Any, body: BodyState) -> None:
        asset.write_root_link_pose_to_sim_index(root_pose=to_row(body.pose[_TO_XYZW], self.device))
        asset.write_root_com_velocity_to_sim_index(root_velocity=to_row(body.speed, self.device))

    def _push(self, asset: Any, wrenches: Mapping[str, Array]) -> None:
        forces, torques = wrench_rows(wrenches, asset.body_names, self.device)
        asset.instantaneous_wrench_composer.set_forces_and_torques_index(forces=forces, torques=torques)


def _prim_path(model: Any, shape: int, body: int) -> str:
    """The path of a shape's body, followed by the shape's own name. A static shape has only its own path."""
    path: str = model.shape_label[shape]
    return path if body < 0 else f"{model.body_label[body]}/{path.rpartition('/')[2]}"


def _read_body(asset: Any) -> BodyState:
    return BodyState(from_row(asset.data.root_link_pose_w.torch)[_FROM_XYZW], from_row(asset.data.root_com_vel_w.torch))
