"""The engine protocol, on PhysX."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import (
    ABSURD_SPEED,
    GRAVITY,
    Contact,
    Prop,
    Setup,
    check_joint_speeds,
    divergence_error,
    render_scene_of,
)
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer
from dex_isaac_mcp.engines.physx.build import NO_LIMIT, PhysxScene, as_pose
from dex_isaac_mcp.engines.physx.tendons import speeds_moved_to_leaders
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.models.transforms import Array


class _Body(NamedTuple):
    """A rigid body's SAPIEN pose, and its linear and angular velocity."""

    pose: Any
    linear: Array = np.zeros(3)
    angular: Array = np.zeros(3)

    def is_sane(self, seconds: float) -> bool:
        speeds = np.abs([*self.linear, *self.angular])
        return bool(np.isfinite(self.pose.p).all() and (speeds < ABSURD_SPEED + GRAVITY * seconds).all())


class _State(NamedTuple):
    """A snapshot. Its arrays are in the articulation's order of joints, and `seconds` is the simulated time."""

    positions: Array
    solver_speeds: Array
    speeds: Array
    root: _Body
    props: dict[Prop, _Body]
    seconds: float


class PhysxEngine:
    """An `Engine` on PhysX. That protocol documents the methods.

    A joint's velocity is computed from its travel in the last step, because the solver's own value is not 0 for a joint
    at rest under load.
    """

    name = "physx"
    device = "cpu"
    forks = True
    spring_at = 0.5  # The mean over the solver's substeps.

    def __init__(self, setup: Setup) -> None:
        if setup.device not in (None, "cpu"):
            raise UnsupportedError(
                f"the physx engine cannot run on {setup.device!r}", "Use --device cpu, or omit that flag."
            )
        self._setup = setup
        self._physx = PhysxScene(setup)
        self.warnings = [*setup.model.warnings, *self._physx.warnings]
        self._props: dict[Prop, Any] = {}
        self._scene = render_scene_of(setup, ())
        self._targets = np.full(len(setup.start), np.nan)
        self._push = np.zeros(3)
        joints = setup.model.movable
        properties = [
            (joint.spring, joint.spring_rest, joint.stepped_damping(setup.dt), joint.bias) for joint in joints
        ]
        self._to_articulation_order = np.argsort(self._physx.order)
        self._joint_properties = np.array(properties)[self._to_articulation_order].T
        self._speeds = np.zeros(len(joints))
        self._seconds = 0.0
        self.respawn()

    def advance(self, targets: Array) -> Array:
        physx = self._physx
        dt = self._setup.dt
        before = self.joint_state()[0]
        pushed = list(self._dynamic_props().values()) if self._push.any() else []
        changes = np.diff(targets, axis=0, prepend=[self._targets]) != 0
        spring, rest, damping, bias = self._joint_properties
        history = [physx.robot.qpos.astype(float)]
        for row, changed in zip(targets.tolist(), changes, strict=True):
            for index in changed.nonzero()[0]:
                physx.joints[index].set_drive_target(row[index])
            for body in pushed:
                body.add_force_torque(self._push * body.mass, [0, 0, 0])
            if damping.any() or bias.any():
                physx.robot.qf = bias + spring * (rest - history[-1]) - damping * self._speeds
            physx.compensate_gravity()
            physx.system.step()
            history.append(physx.robot.qpos.astype(float))
            self._speeds = (history[-1] - history[-2]) / dt
        self._targets = targets[-1].copy()
        self._seconds += len(targets) * dt
        positions = np.array(history[1:])[:, physx.order]
        check_joint_speeds(self._setup, before, positions)
        state = self.snapshot()
        props = [(prop.link.name, body) for prop, body in state.props.items()]
        for name, body in [("the robot", state.root), *props]:
            if not body.is_sane(state.seconds):
                raise divergence_error(f"{name} flew off")
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        robot, order = self._physx.robot, self._physx.order
        return robot.qpos[order].astype(float), self._speeds[order]

    def body_poses(self) -> Array:
        physx, model = self._physx, self._setup.model
        heads = {name: link.pose.to_transformation_matrix() for name, link in physx.links.items()}
        links = [heads[model.welded_to[link.name]] @ physx.in_head[link.name] for link in model.links]
        props = [body.entity.pose.to_transformation_matrix() for body in self._props.values()]
        return np.array([*links, *props], float)

    def set_gains(self, gains: Gains) -> None:
        speeds = speeds_moved_to_leaders(self._setup.model.movable, gains.velocity)
        for joint, name in zip(self._physx.joints, gains.stiffness, strict=True):
            joint.set_drive_properties(gains.stiffness[name], gains.damping[name], min(gains.effort[name], NO_LIMIT))
            joint.max_velocity = min(speeds[name], NO_LIMIT)

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        now = self.snapshot()
        start = self._setup.start[self._to_articulation_order]
        props = {
            prop: body if body.is_sane(now.seconds) else _Body(as_pose(prop.pose)) for prop, body in now.props.items()
        }
        root = _Body(as_pose(self._setup.model.root_pose))
        self.restore(_State(start, 0 * start, 0 * start, root, props, now.seconds if props else 0.0))

    def snapshot(self) -> _State:
        robot = self._physx.robot
        root = _Body(robot.root_pose, robot.root_linear_velocity, robot.root_angular_velocity)
        props = {
            prop: _Body(body.entity.pose, body.linear_velocity, body.angular_velocity)
            for prop, body in self._dynamic_props().items()
        }
        return _State(robot.qpos, robot.qvel, self._speeds, root, props, self._seconds)

    def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, _State)
        robot = self._physx.robot
        robot.root_pose = snapshot.root.pose
        robot.qpos = snapshot.positions
        robot.qvel = snapshot.solver_speeds
        self._speeds = snapshot.speeds
        if not self._setup.fix_root_link:
            robot.root_linear_velocity = snapshot.root.linear
            robot.root_angular_velocity = snapshot.root.angular
        for prop, body in self._dynamic_props().items():
            saved = snapshot.props[prop]
            body.entity.pose = saved.pose
            body.linear_velocity = saved.linear
            body.angular_velocity = saved.angular
        self._seconds = snapshot.seconds

    def set_props(self, props: Sequence[Prop]) -> None:
        if list(props) == list(self._props):
            return
        bodies = {prop: self._props.get(prop) or self._physx.make_prop(prop) for prop in props}
        for prop, body in self._props.items():
            if prop not in bodies:
                self._physx.remove(body)
        for prop, body in bodies.items():
            if prop not in self._props:
                self._physx.add(body, prop.pose)
        self._scene = render_scene_of(self._setup, props)
        self._props = bodies

    def contacts(self) -> list[Contact]:
        """PhysX 5.3 reports the normal force alone, without friction."""
        return [
            Contact(*pair, point.impulse.astype(float) / self._setup.dt, point.position.astype(float))
            for pair, point in self._contact_points()
        ]

    def overlaps(self) -> dict[tuple[int, int], float]:
        """PhysX finds contacts only in a step, for the poses before that step. So this takes one, and undoes it."""
        state = self.snapshot()
        self._physx.system.step()
        depths: dict[tuple[int, int], float] = {}
        for pair, point in self._contact_points():
            first, second = sorted(pair)
            depths[first, second] = max(depths.get((first, second), 0), -point.separation)
        self.restore(state)
        return depths

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self._scene)
        return renderer.render(self._scene, self.body_poses(), camera, size, backdrop), renderer.name

    def _dynamic_props(self) -> dict[Prop, Any]:
        return {prop: body for prop, body in self._props.items() if prop.dynamic}

    def _contact_points(self) -> Iterator[tuple[tuple[int, int], Any]]:
        """Each contact point of the last step, with the indices of its two bodies."""
        owners: list[object] = [*(link.name for link in self._setup.model.links), *self._props]
        index = {owner: i for i, owner in enumerate(owners)}
        for contact in self._physx.system.get_contacts():
            first, second = (index.get(self._physx.owners.get(shape), -1) for shape in contact.shapes)
            yield from (((first, second), point) for point in contact.points)
