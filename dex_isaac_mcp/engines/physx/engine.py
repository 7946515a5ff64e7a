"""The engine protocol, on PhysX."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.engines.base import (
    Capability,
    Contact,
    EngineState,
    Prop,
    Setup,
    check_joint_speeds,
    divergence_error,
    render_scene_of,
)
from dex_isaac_mcp.engines.mujoco.renderers import choose_renderer
from dex_isaac_mcp.engines.physx.bodies import BodyState
from dex_isaac_mcp.engines.physx.build import PhysxScene, as_pose
from dex_isaac_mcp.engines.physx.drives import Drives
from dex_isaac_mcp.errors import UnsupportedError
from dex_isaac_mcp.media.camera import Camera
from dex_isaac_mcp.media.drawable import Backdrop, RenderScene
from dex_isaac_mcp.models.transforms import Array, apply


class _State(NamedTuple):
    """A snapshot. Its arrays are by joint, `bodies` has each base and dynamic prop, and `seconds` is simulated time."""

    positions: Array
    solver_speeds: Array
    speeds: Array
    bodies: dict[str | Prop, BodyState]
    seconds: float


class PhysxEngine:
    """An `Engine` and a `ReportsJointWrenches` on PhysX. Those protocols document the methods.

    A joint's velocity is computed from its travel in the last step, because the solver's own value is not 0 for a joint
    at rest under load. The same goes for a floating base, and for a prop that a robot holds.
    """

    name = "physx"
    device = "cpu"
    forks = True
    spring_at = 0.5  # The mean over the solver's substeps.
    capabilities: frozenset[Capability] = frozenset(("contact_pairs", "joint_wrenches", "overlaps", "prop_forces"))

    def __init__(self, setup: Setup) -> None:
        if setup.device not in (None, "cpu"):
            raise UnsupportedError(
                f"the physx engine cannot run on {setup.device!r}", "Use --device cpu, or omit that flag."
            )
        self._setup = setup = setup.with_stated_friction()
        self._physx = PhysxScene(setup)
        self.warnings = [*setup.model.warnings, *self._physx.warnings]
        self._props: dict[Prop, Any] = {}
        self._scene = render_scene_of(setup, ())
        self._drives = Drives(self._physx.joints, setup, self.spring_at)
        self._push = np.zeros(3)
        self._wrenches: Mapping[int, Array] = {}
        in_physx_order = np.argsort(self._physx.order)
        # Each articulation that has joints, with the index in `model.movable` of each entry of its own arrays.
        self._jointed = [
            (articulation, in_physx_order[robot.joints.start : robot.joints.stop])
            for articulation, robot in zip(self._physx.robots, setup.robots, strict=True)
            if robot.joints
        ]
        self._speeds = np.zeros(len(setup.start))
        self._poses_before: dict[str | Prop, Any] = {}  # Of each base and dynamic prop, before the last step.
        self._seconds = 0.0
        self.respawn()

    def advance(self, targets: Array) -> Array:
        physx, drives = self._physx, self._drives
        dt = self._setup.dt
        pushed = list(self._dynamic_props().values()) if self._push.any() else []
        wrenches = [(*self._centre_of_mass(body), wrench) for body, wrench in self._wrenches.items()]
        history = [self._positions()]
        for step, changes in enumerate(drives.target_changes(targets), 1):
            if step == len(targets):
                self._poses_before = {name: body.entity.pose for name, body in self._bases_and_props().items()}
            for joint, target in changes:
                joint.set_drive_target(target)
            for body in pushed:
                body.add_force_torque(self._push * body.mass, [0, 0, 0])
            for body, centre, wrench in wrenches:
                body.add_force_at_point(wrench[:3], apply(body.entity.pose.to_transformation_matrix(), centre))
                body.add_force_torque([0, 0, 0], wrench[3:])
            if drives.has_direct_efforts:
                self._set_direct_efforts(drives.direct_efforts(history[-1], self._speeds))
            physx.compensate_gravity()
            physx.system.step()
            history.append(self._positions())
            self._speeds = (history[-1] - history[-2]) / dt
        self._seconds += len(targets) * dt
        positions = np.array(history[1:])
        check_joint_speeds(self._setup, history[0], positions)
        self._check_bodies()
        drives.stepped(targets[-1], history[-2], self._speeds)
        return positions

    def joint_state(self) -> tuple[Array, Array]:
        return self._positions(), self._speeds.copy()

    def drive_efforts(self) -> Array:
        return self._drives.efforts()

    def joint_wrenches(self) -> Array:
        physx = self._physx
        # PhysX gives each wrench in the joint's frame on the child, and about the origin of that frame.
        incoming = {
            link: wrench
            for robot in physx.robots
            for link, wrench in zip(robot.links, robot.get_link_incoming_joint_forces(), strict=True)
        }
        wrenches = []
        for joint in self._setup.model.movable:
            child = physx.links[joint.child]
            frame = physx.joint_frames(joint)[1]
            force, torque = incoming[child].reshape(2, 3) @ frame[:3, :3].T
            in_child = np.array([force, torque + np.cross(frame[:3, 3], force)])
            wrenches.append((in_child @ child.entity.pose.to_transformation_matrix()[:3, :3].T).ravel())
        return np.array(wrenches)

    def read_state(self) -> EngineState:
        bodies, states, dt = self._bases_and_props(), self._body_states(), self._setup.dt
        floating = [robot.base for robot in self._setup.robots if robot.floats]
        bases = {base: states[base].as_free_body(bodies[base], dt) for base in floating}
        props = {prop: states[prop].as_free_body(bodies[prop], dt) for prop in self._dynamic_props()}
        return EngineState(*self.joint_state(), bases, props)

    def write_state(self, state: EngineState) -> None:
        now = self.snapshot()
        bodies = {}
        for name, body in self._bases_and_props().items():
            new = state.props.get(name) if isinstance(name, Prop) else state.bases.get(name)
            bodies[name] = now.bodies[name].changed_to(new, body, self._setup.dt)
        # A joint that is left alone keeps the solver's velocity, so that it goes on as it would have.
        is_same = (state.positions == now.positions) & (state.velocities == now.speeds)
        solver_speeds = np.where(is_same, now.solver_speeds, state.velocities)
        self.restore(_State(state.positions, solver_speeds, state.velocities.copy(), bodies, now.seconds))

    def body_poses(self) -> Array:
        physx, model = self._physx, self._setup.model
        heads = {name: link.entity.pose.to_transformation_matrix() for name, link in physx.links.items()}
        links = [heads[model.welded_to[link.name]] @ physx.in_head[link.name] for link in model.links]
        props = [body.entity.pose.to_transformation_matrix() for body in self._props.values()]
        return np.array([*links, *props], float)

    def set_gains(self, gains: Gains) -> None:
        self._drives.set_gains(gains)
        self._set_direct_efforts(np.zeros(len(self._speeds)))

    def set_commands(self, velocities: Array, efforts: Array) -> None:
        self._drives.set_commands(velocities, efforts)
        self._set_direct_efforts(np.zeros(len(self._speeds)))

    def set_wrenches(self, wrenches: Mapping[int, Array]) -> None:
        self._wrenches = wrenches

    def push_props(self, acceleration: Array) -> None:
        self._push = acceleration

    def respawn(self) -> None:
        start = self._setup.start
        bodies = self._body_states()
        props = self._dynamic_props()
        for robot in self._setup.robots:
            bodies[robot.base] = BodyState(as_pose(robot.pose))
        for prop in props:
            if not bodies[prop].is_sane(self._seconds):
                bodies[prop] = BodyState(as_pose(prop.pose))
        self.restore(_State(start, 0 * start, 0 * start, bodies, self._seconds if props else 0.0))
        self._drives.forget_last_step()

    def snapshot(self) -> _State:
        solver_speeds = np.concatenate([articulation.qvel for articulation, _ in self._jointed])[self._physx.order]
        return _State(self._positions(), solver_speeds, self._speeds, self._body_states(), self._seconds)

    def restore(self, snapshot: object) -> None:
        assert isinstance(snapshot, _State)
        robots = list(zip(self._physx.robots, self._setup.robots, strict=True))
        for articulation, robot in robots:
            articulation.root_pose = snapshot.bodies[robot.base].pose
        for articulation, joints in self._jointed:
            articulation.qpos = snapshot.positions[joints]
            articulation.qvel = snapshot.solver_speeds[joints]
        self._speeds = snapshot.speeds
        for articulation, robot in robots:
            if robot.floats:
                articulation.root_linear_velocity = snapshot.bodies[robot.base].linear
                articulation.root_angular_velocity = snapshot.bodies[robot.base].angular
        for prop, body in self._dynamic_props().items():
            saved = snapshot.bodies[prop]
            body.entity.pose = saved.pose
            body.linear_velocity = saved.linear
            body.angular_velocity = saved.angular
        self._poses_before = {name: body.pose_before for name, body in snapshot.bodies.items()}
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

    def overlaps(self, body: int | None = None) -> dict[tuple[int, int], float]:
        """PhysX finds contacts only in a step, for the poses before that step. So this takes one, and undoes it."""
        state = self.snapshot()
        self._physx.system.step()
        depths: dict[tuple[int, int], float] = {}
        for pair, point in self._contact_points():
            first, second = sorted(pair)
            depths[first, second] = max(depths.get((first, second), 0), -point.separation)
        self.restore(state)
        return {pair: depth for pair, depth in depths.items() if body is None or body in pair}

    def scene(self) -> RenderScene:
        return self._scene

    def render(self, camera: Camera, size: tuple[int, int], backdrop: Backdrop | None) -> tuple[Array, str]:
        renderer = choose_renderer(self._setup.renderer, self._scene)
        return renderer.render(self._scene, self.body_poses(), camera, size, backdrop), renderer.name

    def _positions(self) -> Array:
        """The joints' positions, by joint."""
        positions: Array = np.concatenate([articulation.qpos for articulation, _ in self._jointed], dtype=float)
        return np.asarray(positions[self._physx.order])

    def _set_direct_efforts(self, efforts: Array) -> None:
        """Apply efforts to the joints, past their drives. PhysX keeps them until they are set again."""
        for articulation, joints in self._jointed:
            articulation.qf = efforts[joints]

    def _bases_and_props(self) -> dict[str | Prop, Any]:
        """The PhysX body of each robot's base, by its name, and of each dynamic prop."""
        bases = [(robot.base, self._physx.links[robot.base]) for robot in self._setup.robots]
        return dict([*bases, *self._dynamic_props().items()])

    def _body_states(self) -> dict[str | Prop, BodyState]:
        before = self._poses_before
        states: dict[str | Prop, BodyState] = {}
        for articulation, robot in zip(self._physx.robots, self._setup.robots, strict=True):
            velocities = articulation.root_linear_velocity, articulation.root_angular_velocity
            states[robot.base] = BodyState(articulation.root_pose, *velocities, before.get(robot.base))
        for prop, body in self._dynamic_props().items():
            states[prop] = BodyState(body.entity.pose, body.linear_velocity, body.angular_velocity, before.get(prop))
        return states

    def _check_bodies(self) -> None:
        robots = {robot.base: robot.name or "the robot" for robot in self._setup.robots}
        for body, state in self._body_states().items():
            if not state.is_sane(self._seconds):
                raise divergence_error(f"{body.link.name if isinstance(body, Prop) else robots[body]} flew off")

    def _centre_of_mass(self, body: int) -> tuple[Any, Array]:
        """The PhysX body that a link or a prop is part of, and where in it that part's own centre of mass is."""
        links = self._setup.model.links
        if body < len(links):
            link = links[body]
            return self._physx.link_of(link.name), apply(self._physx.in_head[link.name], link.inertial.centre)
        prop = list(self._props)[body - len(links)]
        return self._props[prop], prop.link.inertial.centre

    def _dynamic_props(self) -> dict[Prop, Any]:
        return {prop: body for prop, body in self._props.items() if prop.dynamic}

    def _contact_points(self) -> Iterator[tuple[tuple[int, int], Any]]:
        """Each contact point of the last step, with the indices of its two bodies."""
        owners: list[object] = [*(link.name for link in self._setup.model.links), *self._props]
        index = {owner: i for i, owner in enumerate(owners)}
        for contact in self._physx.system.get_contacts():
            first, second = (index.get(self._physx.owners.get(shape), -1) for shape in contact.shapes)
            yield from (((first, second), point) for point in contact.points)
