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
    diverged,
    render_scene_of,
)
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer
from dex_isaac_mcp.engines.physx.build import NO_LIMIT, World, as_pose
from dex_isaac_mcp.engines.physx.tendons import speeds_moved_to_leaders
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.models.transforms import Array


class _Body(NamedTuple):
    pose: Any
    linear: Array = np.zeros(3)
    angular: Array = np.zeros(3)

    def is_sane(self, seconds: float) -> bool:
        speeds = np.abs([*self.linear, *self.angular])
        return bool(np.isfinite(self.pose.p).all() and (speeds < ABSURD_SPEED + GRAVITY * seconds).all())


class _State(NamedTuple):
    """Arrays are in the articulation's order."""

    positions: Array
    solver_speeds: Array
    speeds: Array
    root: _Body
    props: dict[Prop, _Body]
    seconds: float


class PhysxEngine:
    """A joint's speed is its travel in the last step. The solver's own is not 0 for a joint that rests under load."""

    name = "physx"
    device = "cpu"
    forks = True
    spring_at = 0.5  # The mean of its substeps.

    def __init__(self, setup: Setup) -> None:
        if setup.device not in (None, "cpu"):
            raise UnsupportedError(f"the physx engine cannot run on {setup.device!r}", "Use --device cpu, or omit it.")
        self._setup, self._world = setup, World(setup)
        self.warnings = [*setup.model.warnings, *self._world.warnings]
        self._props: dict[Prop, Any] = {}
        self._scene = render_scene_of(setup, ())
        self._targets = np.full(len(setup.start), np.nan)
        self._push = np.zeros(3)
        joints = setup.model.movable
        own = [(joint.spring, joint.spring_rest, joint.stepped_damping(setup.dt), joint.bias) for joint in joints]
        self._theirs = np.argsort(self._world.order)
        self._own = np.array(own)[self._theirs].T
        self._speeds, self._seconds = np.zeros(len(own)), 0.0
        self.respawn()

    def advance(self, targets: Array) -> Array:
        world, dt, before = self._world, self._setup.dt, self.joint_state()[0]
        pushed = list(self._moving().values()) if self._push.any() else []
        changes = np.diff(targets, axis=0, prepend=[self._targets]) != 0
        spring, rest, damping, bias = self._own
        visited = [world.robot.qpos.astype(float)]
        for row, changed in zip(targets.tolist(), changes, strict=True):
            for index in changed.nonzero()[0]:
                world.joints[index].set_drive_target(row[index])
            for body in pushed:
                body.add_force_torque(self._push * body.mass, [0, 0, 0])
            if damping.any() or bias.any():
                world.robot.qf = bias + spring * (rest - visited[-1]) - damping * self._speeds
            world.compensate_gravity()
            world.system.step()
            visited.append(world.robot.qpos.astype(float))
            self._speeds = (visited[-1] - visited[-2]) / dt
        self._targets, self._seconds = targets[-1].copy(), self._seconds + len(targets) * dt
        positions = np.array(visited[1:])[:, world.order]
        check_joint_speeds(self._setup, before, positions)
        state = self.snapshot()
        for name, body in (("the robot", state.root), *((prop.link.name, body) for prop, body in state.props.items())):
            if not body.is_sane(state.seconds):
                raise diverged(f"{name} flew off")
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        robot, order = self._world.robot, self._world.order
        return robot.qpos[order].astype(float), self._speeds[order]

    def body_poses(self) -> Array:
        world, model = self._world, self._setup.model
        heads = {name: link.pose.to_transformation_matrix() for name, link in world.links.items()}
        links = [heads[model.welded_to[link.name]] @ world.in_head[link.name] for link in model.links]
        return np.array(
            [*links, *(body.entity.pose.to_transformation_matrix() for body in self._props.values())], float
        )

    def set_gains(self, gains: Gains) -> None:
        speeds = speeds_moved_to_leaders(self._setup.model.movable, gains.velocity)
        for made, name in zip(self._world.joints, gains.stiffness, strict=True):
            made.set_drive_properties(gains.stiffness[name], gains.damping[name], min(gains.effort[name], NO_LIMIT))
            made.max_velocity = min(speeds[name], NO_LIMIT)

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        now, start = self.snapshot(), self._setup.start[self._theirs]
        props = {p: body if body.is_sane(now.seconds) else _Body(as_pose(p.pose)) for p, body in now.props.items()}
        root = _Body(as_pose(self._setup.model.root_pose))
        self.restore(_State(start, 0 * start, 0 * start, root, props, now.seconds if props else 0.0))

    def snapshot(self) -> _State:
        robot = self._world.robot
        root = _Body(robot.root_pose, robot.root_linear_velocity, robot.root_angular_velocity)
        props = {p: _Body(b.entity.pose, b.linear_velocity, b.angular_velocity) for p, b in self._moving().items()}
        return _State(robot.qpos, robot.qvel, self._speeds, root, props, self._seconds)

    def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, _State)
        robot = self._world.robot
        robot.root_pose = snapshot.root.pose
        robot.qpos, robot.qvel, self._speeds = snapshot[:3]
        if not self._setup.fix_root_link:
            _, robot.root_linear_velocity, robot.root_angular_velocity = snapshot.root
        for prop, body in self._moving().items():
            body.entity.pose, body.linear_velocity, body.angular_velocity = snapshot.props[prop]
        self._seconds = snapshot.seconds

    def set_props(self, props: Sequence[Prop]) -> None:
        if list(props) == list(self._props):
            return
        bodies = {prop: self._props.get(prop) or self._world.make_prop(prop) for prop in props}
        for prop, body in self._props.items():
            if prop not in bodies:
                self._world.remove(body)
        for prop, body in bodies.items():
            if prop not in self._props:
                self._world.add(body, prop.pose)
        self._props, self._scene = bodies, render_scene_of(self._setup, props)

    def contacts(self) -> list[Contact]:
        """PhysX 5.3 reports the normal force alone, without friction."""
        return [
            Contact(*pair, point.impulse.astype(float) / self._setup.dt, point.position.astype(float))
            for pair, point in self._points()
        ]

    def overlaps(self) -> dict[tuple[int, int], float]:
        """PhysX finds contacts only in a step, and for the poses before it."""
        state = self.snapshot()
        self._world.system.step()
        depths: dict[tuple[int, int], float] = {}
        for pair, point in self._points():
            first, second = sorted(pair)
            depths[first, second] = max(depths.get((first, second), 0), -point.separation)
        self.restore(state)
        return depths

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self._scene)
        return renderer.render(self._scene, self.body_poses(), camera, size, backdrop), renderer.name

    def _moving(self) -> dict[Prop, Any]:
        return {prop: body for prop, body in self._props.items() if prop.dynamic}

    def _points(self) -> Iterator[tuple[tuple[int, int], Any]]:
        owners: list[object] = [*(link.name for link in self._setup.model.links), *self._props]
        index = {owner: i for i, owner in enumerate(owners)}
        for contact in self._world.system.get_contacts():
            first, second = (index.get(self._world.owners.get(shape), -1) for shape in contact.shapes)
            yield from (((first, second), point) for point in contact.points)
