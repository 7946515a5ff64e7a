"""The worker of `robot_init`, which writes a robot JSON for a model.

The JSON is decided in steps. After each change the robot is prepared again, so every step sees the earlier ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dex_isaac_mcp.config.gains import SIZED_HERTZ
from dex_isaac_mcp.config.paths import example_robots
from dex_isaac_mcp.config.robot import CameraConfig, RobotConfig, Solver, config_text
from dex_isaac_mcp.config.sensors import Sensor
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import Vec3
from dex_isaac_mcp.engines.base import FLOOR, render_scene_of
from dex_isaac_mcp.engines.mujoco.overlaps import Overlaps
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.media.camera import THREE_QUARTER, frame_points
from dex_isaac_mcp.models import checks
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.legs import Leg, legs_of
from dex_isaac_mcp.models.model import Link
from dex_isaac_mcp.models.sensors import unused_name
from dex_isaac_mcp.models.stance import find_stance, lowest_point
from dex_isaac_mcp.models.transforms import apply
from dex_isaac_mcp.robot.check import all_findings
from dex_isaac_mcp.robot.files import choose_output_path, read_robot, relocate_config
from dex_isaac_mcp.robot.host import InitRequest
from dex_isaac_mcp.robot.standing import NUDGE, STANDING_SECONDS, bearing_gains, standing_fault
from dex_isaac_mcp.robot.tools import Initialised
from dex_isaac_mcp.scene.load import LoadedRobot, prepare_robot
from dex_isaac_mcp.scene.source import RobotSource
from dex_isaac_mcp.settings import Settings

_CAMERA_MARGIN = 1.5  # Leaves room in the picture for the robot to move.
_MAX_FILTERED_PAIRS = 200  # With more overlapping pairs than this, self-collisions are turned off instead.
_STIFFNESS_MARGINS = (10, 30)  # The legs' stiffness is tried at these multiples of the least that resists toppling.


def init(request: InitRequest) -> Initialised:
    """Decide a robot JSON for the model, and write it."""
    settings = Settings.from_env()
    source = read_robot(request.command, request.daemon_robot, settings)
    name = Path(source.model.source).name.partition(".")[0] or "robot"
    file_name = f"my_{name}" if name.lower() in example_robots() else name  # An example's name would hide the file.
    path = choose_output_path(request.command, source, settings.home / "robots", file_name, ".json")
    if path.suffix.lower() != ".json":
        raise BadArgumentError(f"a robot JSON cannot be named {path.name}", "Give a `path` that ends in .json.")
    builder = _ConfigBuilder(source, name, settings)
    builder.choose_roles()
    builder.remove_excess_friction()
    if legs := builder.find_legs_to_stand_on():
        builder.choose_stance(legs)
        builder.add_walking_sensors(legs)
    else:
        builder.choose_start_pose()
        builder.choose_gains()
    builder.choose_camera_and_poses()
    robot = builder.robot
    with atomic_write(path) as partial:
        partial.write_text(config_text(relocate_config(source, robot.config, path.parent)), encoding="utf-8")
    warnings = [*builder.warnings, *(str(finding) for finding in all_findings(robot) if finding.severity != "info")]
    return Initialised(str(path), name, list(robot.roles.driven), list(robot.roles.passive), builder.notes, warnings)


class _StartPose(NamedTuple):
    """A start pose that was tried, `fraction` of the way to the middle of the joints' ranges."""

    fraction: float
    overlapping_pairs: list[tuple[str, str]]
    robot: LoadedRobot


class _ConfigBuilder:
    """Builds up a robot JSON.

    Attributes:
        robot: The model with the JSON so far.
        notes: Explain the decisions.
        warnings: What was tried and did not work.
    """

    def __init__(self, source: RobotSource, name: str, settings: Settings) -> None:
        self._source = replace(source, config_path=None)  # Nothing in an earlier JSON is to count.
        self._settings = settings
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._has_stance = False
        model = source.model
        if model.floats:
            self.notes.append("The base floats, because it does in the model file.")
        config = RobotConfig(
            usd=source.config.usd,
            variants=source.config.variants,
            xacro_args=source.config.xacro_args,
            attachments=source.config.attachments,
            name=name,
            fix_root_link=not model.floats,
            # Overlaps must stay visible until a start pose is chosen.
            solver=Solver(self_collisions=model.self_collisions, filter_start_overlaps=False),
        )
        self.robot = self._prepare(config)

    def _prepare(self, config: RobotConfig) -> LoadedRobot:
        return prepare_robot(replace(self._source, config=config), self._settings)

    def _change(self, **changes: Any) -> None:
        self.robot = self._prepare(replace(self.robot.config, **changes))

    def choose_roles(self) -> None:
        """Choose the passive joints. If the file drives some joints, one with no drive was meant to have none."""
        roles = self.robot.roles
        unactuated = [
            joint.name
            for joint in roles.joints
            if joint.name in roles.driven and joint.drive.effort is None and joint.drive.stiffness == 0
        ]
        if len(unactuated) == len(roles.driven):
            unactuated = []
        elif unactuated:
            self.notes.append(
                f"These joints have no actuator in the file, so they are passive: {join_names(unactuated)}."
            )
        driven = tuple(name for name in roles.driven if name not in unactuated)
        passive = tuple(name for name in roles.names if name not in driven)
        if passive:
            self._change(driven_joints=driven, passive_joints=passive)
        if roles.passive:
            self.notes.append(
                "These joints mimic another joint or are moved by a closed loop, so they are passive: "
                f"{join_names(roles.passive)}."
            )

    def remove_excess_friction(self) -> None:
        """Set a joint's friction to 0 where it might keep the drive from moving the joint."""
        stuck = [
            name for finding in self.robot.findings if finding.code == "friction_high" for name in finding.subjects
        ]
        if not stuck:
            return
        note = (
            "The friction of these joints was half of their effort limit or more, so it is set to 0: "
            f"{join_names(stuck, 4)}."
        )
        others = [joint for joint in self.robot.roles.joints if joint.friction and joint.name not in stuck]
        if others:
            amounts = (f"{joint.name} ({joint.friction:g} {joint.effort_unit})" for joint in others)
            note += f" These joints keep their friction, which may be too high as well: {join_names(amounts, 4)}."
        self.notes.append(note)
        self._change(joint_friction=dict.fromkeys(stuck, 0.0))

    def find_legs_to_stand_on(self) -> list[Leg]:
        """Give the robot's legs, or none if it has none or if its feet would pass through the floor."""
        model = self.robot.setup.model
        legs = legs_of(model, self.robot.start)
        colliding = {model.welded_to[link.name] for link in model.links if link.colliders}
        if bare := [leg.foot for leg in legs if leg.foot not in colliding]:
            self.warnings.append(
                f"The robot has {len(legs)} legs, but cannot stand, because these feet have no colliders: "
                f"{join_names(bare, 4)}. Add colliders or supply the missing meshes, and run robot_init again."
            )
            return []
        return legs

    def choose_stance(self, legs: Sequence[Leg]) -> None:
        """Free the base, and take the first start pose and gains with which the robot stands in a simulation."""
        self._change(fix_root_link=False)
        before, notes_before = self.robot, self.notes
        model = before.setup.model
        has_home = any(joint.name in model.home for leg in legs for joint in leg.joints)
        for uses_home in (True, False) if has_home else (False,):
            self.robot, self.notes = before, list(notes_before)
            self._start_in(
                self._least_overlapping_pose((0,)) if uses_home else self._least_overlapping_pose((0, 0.1, 0.3), legs)
            )
            placed = self.robot
            height = placed.position[2] - lowest_point(placed.setup.model, legs, placed.start)
            self._change(spawn_pos=(0.0, 0.0, math.ceil(height * 1e4) / 1e4))
            self.choose_gains()
            fault = self._choose_bearing_gains(legs)
            if not fault:
                break
        self._has_stance = True
        pose = "the file's own start pose" if uses_home else "a stance with its feet under its centre of mass"
        self.notes.append(
            f"The robot has {len(legs)} legs, which end in {join_names((leg.foot for leg in legs), 8)}. Its base is "
            f"free, and it starts on the floor in {pose}, which is also the pose `stand`. To hold it in the air by its "
            "base instead, set fix_root_link to true in the robot JSON, and remove spawn_pos."
        )
        if fault:
            self.warnings.append(
                f"The robot did not stand in a simulation on MuJoCo: {fault}. It may need a controller that keeps its "
                "balance, as a biped with point feet does, or higher effort limits. To work on it without one, set "
                "fix_root_link to true in the robot JSON, and remove spawn_pos."
            )
        else:
            self.notes.append(
                f"It stood for {STANDING_SECONDS:g} s in a simulation on MuJoCo, after a nudge of {NUDGE:g} m/s. Its "
                "drives only hold the stance, and nothing keeps its balance against a harder push."
            )

    def _choose_bearing_gains(self, legs: Sequence[Leg]) -> str | None:
        """Take the softest gains with which the robot stands. If none do, say what went wrong with the first sized."""
        unchanged = self.robot
        has_own_gains = all(leg.joints[0].drive.stiffness for leg in legs)
        if has_own_gains and not standing_fault(unchanged, legs):
            return None
        self.notes.append("The gains of the legs are raised where that is needed to carry the robot's weight.")
        failures = []
        for margin in _STIFFNESS_MARGINS:
            gains = bearing_gains(unchanged, legs, margin)
            self._change(actuator=replace(gains.as_actuator(unchanged.roles), velocity=None))
            fault = standing_fault(self.robot, legs)
            if not fault:
                return None
            failures.append((self.robot, fault))
        self.robot, fault = failures[0]
        return fault

    def choose_start_pose(self) -> None:
        """Choose the start pose of a robot that does not stand on legs."""
        if not self.robot.setup.model.home:
            self.notes += [
                finding.message for finding in self.robot.findings if finding.code in ("start_pose_moved", "arm_lifted")
            ]
        self._start_in(self._least_overlapping_pose((0, 0.1, 0.3, 1)))

    def _start_in(self, best: _StartPose) -> None:
        """Take this start pose, and keep the links that still overlap there from colliding."""
        self.robot = best.robot
        if best.fraction:
            self.notes.append(
                f"The start pose is moved {best.fraction:.0%} of the way to the middle of the joints' ranges, because "
                "fewer links overlap there."
            )
        pairs = best.overlapping_pairs
        solver = replace(self.robot.config.solver, filter_start_overlaps=True)
        if len(pairs) > _MAX_FILTERED_PAIRS:
            self.notes.append(f"{len(pairs)} pairs of links overlap at the start, so self-collisions are off.")
            solver = replace(solver, self_collisions=False)
        elif pairs:
            listed = join_names((f"{first} and {second}" for first, second in pairs), 4)
            self.notes.append(f"These links overlap at the start, so they are set never to collide: {listed}.")
            solver = replace(solver, filtered_pairs=tuple(pairs))
        self._change(solver=solver, spawn_pos=self.robot.position if any(self.robot.position) else None)

    def _least_overlapping_pose(self, fractions: Sequence[float], legs: Sequence[Leg] = ()) -> _StartPose:
        """Try the file's own pose, or the one nearest to 0, and then poses ever nearer to the middle of the ranges.

        Args:
            fractions: How far towards the middle each pose is.
            legs: In each pose, these are put into a stance.
        """
        model = self.robot.setup.model
        home = model.home or self.robot.config.init_joint_pos  # Loading sets that for an arm that lay in the floor.
        roles = self.robot.roles
        joints = [joint for joint in roles.joints if joint.name in roles.powered and not joint.mimic]
        nearest = {joint.name: joint.clamp(home.get(joint.name, 0.0)) for joint in joints}
        bearing = {joint.name for leg in legs for joint in leg.path}
        middles = {
            joint.name: (joint.lower + joint.upper) / 2
            for joint in joints
            if joint.limited and joint.name not in bearing
        }
        overlaps = Overlaps(self.robot.setup)
        tried = []
        for fraction in fractions:
            pose = {name: start + fraction * (middles.get(name, start) - start) for name, start in nearest.items()}
            if legs:
                stance = find_stance(model, legs, pose, nearest)
                pose = {joint.name: joint.clamp(round(stance[joint.name], 4)) for joint in joints}
            self._change(init_joint_pos={name: significant(value, 7) for name, value in pose.items() if value})
            pairs = [pair for pair in overlaps.colliding(self.robot.setup.start) if FLOOR not in pair]
            tried.append(_StartPose(fraction, pairs, self.robot))
            if not pairs:
                break
        return min(tried, key=lambda pose: (len(pose.overlapping_pairs), pose.fraction))

    def choose_gains(self) -> None:
        """Write out every gain, and replace those of the file that are too stiff for the physics step."""
        robot = self.robot
        inertias = robot.inertias
        gains = robot.gains
        from_file = {joint.name for joint in robot.roles.joints if joint.drive.stiffness}
        frequencies = checks.too_fast_drives(robot.setup.model, gains, inertias, robot.setup.dt)
        too_stiff = [name for name in frequencies if name in from_file]
        if too_stiff:
            self.notes.append(
                "The file's gains for these joints are too stiff for the physics step, so new ones are sized from "
                f"each joint's inertia: {join_names(too_stiff, 4)}."
            )
            omega = 2 * math.pi * SIZED_HERTZ
            gains = gains.with_values(
                stiffness={name: significant(inertias[name] * omega**2, 4) for name in too_stiff},
                damping={name: significant(2 * inertias[name] * omega, 4) for name in too_stiff},
            )
        self.notes += [finding.message for finding in robot.findings if finding.code in ("gains_sized", "effort_zero")]
        self._change(actuator=replace(gains.as_actuator(robot.roles), velocity=None))

    def add_walking_sensors(self, legs: Sequence[Leg]) -> None:
        """Put an imu on the base and a contact sensor on each foot, except where the model file has one."""
        model = self.robot.setup.model
        present = {(each.kind, model.welded_to[model.find_frame(each.link).link]) for each in model.sensors}
        taken = {sensor.name for sensor in model.sensors}
        sensors = []
        if ("imu", model.links[0].name) not in present:
            sensors.append(Sensor(name=unused_name(taken, "imu"), kind="imu", link=model.links[0].name))
        for leg in legs:
            if ("contact", leg.foot) not in present:
                foot = _sole_link(self.robot, leg)
                sensors.append(Sensor(name=unused_name(taken, f"{foot}_contact"), kind="contact", link=foot))
        if sensors:
            self.notes.append(f"It has been given these sensors: {join_names(sensor.name for sensor in sensors)}.")
            self._change(sensors=tuple(sensors))

    def choose_camera_and_poses(self) -> None:
        """Aim the camera at the whole robot, and add named poses if any driven joint has limits."""
        robot = self.robot
        placements = np.array(list(link_poses(robot.setup.model, robot.start).values()))
        points = render_scene_of(robot.setup, ()).points(placements, len(placements))
        camera = frame_points(points, THREE_QUARTER, 4 / 3, _CAMERA_MARGIN)
        joints = [joint for joint in robot.roles.joints if joint.name in robot.roles.driven and joint.limited]
        poses = {}
        if joints:
            digits = 6 if self._has_stance else 4
            home = {
                joint.name: round((robot.start[joint.name] - joint.lower) / (joint.upper - joint.lower or 1), digits)
                for joint in joints
            }
            poses = {"home": home, "middle": {".*": 0.5}, "low": {".*": 0.2}, "high": {".*": 0.8}}
            note = "In `poses`, 0 is a joint's lower limit and 1 is its upper limit."
            if self._has_stance:
                poses["stand"] = home
            else:
                note += " For a hand, add poses named `open` and `grasp`."
            self.notes.append(note)
        camera_config = CameraConfig(eye=_round_point(camera.eye), target=_round_point(camera.target))
        self._change(camera=camera_config, poses=poses)


def _sole_link(robot: LoadedRobot, leg: Leg) -> str:
    """Of the links that are welded into a leg's last body, the one whose colliders reach lowest."""
    model = robot.setup.model
    poses = link_poses(model, robot.start)
    solid = [link for link in model.links if link.colliders and model.welded_to[link.name] == leg.foot]

    def bottom(link: Link) -> float:
        return min(float(apply(poses[link.name], geom.triangles().vertices)[:, 2].min()) for geom in link.colliders)

    return min(solid, key=bottom).name


def _round_point(point: Vec3) -> Vec3:
    x, y, z = point
    return round(x, 3), round(y, 3), round(z, 3)
