"""robot_init: the robot JSON is settled step by step, each on a plan of what the steps before have decided."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dex_isaac_mcp.config.gains import SIZED_HERTZ
from dex_isaac_mcp.config.paths import example_robots
from dex_isaac_mcp.config.robot import CameraConfig, RobotConfig, Solver, config_text
from dex_isaac_mcp.core.files import atomic_write
from dex_isaac_mcp.core.rounding import significant
from dex_isaac_mcp.core.schema import dump
from dex_isaac_mcp.engines.base import FLOOR, render_scene_of
from dex_isaac_mcp.engines.mujoco.overlaps import Overlaps
from dex_isaac_mcp.errors import BadArgumentError, join_names
from dex_isaac_mcp.media.camera import THREE_QUARTER, frame_points
from dex_isaac_mcp.models import checks
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.robot.check import findings_of
from dex_isaac_mcp.robot.files import destination, relocated, source_of
from dex_isaac_mcp.robot.tools import Initialised
from dex_isaac_mcp.runners.worker_process import serve
from dex_isaac_mcp.scene.load import LoadedRobot, RobotSource, prepare_robot
from dex_isaac_mcp.settings import Settings

_ROOM_TO_MOVE = 1.5
_PAIRS_WORTH_LISTING = 200


def init(request: dict[str, Any]) -> Any:
    settings = Settings.from_env()
    source = source_of(request, settings)
    name = Path(source.model.source).name.partition(".")[0] or "robot"
    free_name = f"my_{name}" if name.lower() in example_robots() else name
    path = destination(request, source, settings.home / "robots", free_name, ".json")
    if path.suffix.lower() != ".json":
        raise BadArgumentError(f"a robot JSON cannot be named {path.name}", "Give a `path` that ends in .json.")
    draft = _Draft(source, name, settings)
    for step in (draft.roles, draft.friction, draft.start_pose, draft.gains, draft.camera_and_poses):
        step()
    with atomic_write(path) as partial:
        partial.write_text(config_text(relocated(source, draft.plan.config, path.parent)), encoding="utf-8")
    roles, left = draft.plan.roles, [str(each) for each in findings_of(draft.plan) if each.severity != "info"]
    return dump(Initialised(str(path), name, list(roles.driven), list(roles.passive), draft.notes, left))


class _Draft:
    def __init__(self, source: RobotSource, name: str, settings: Settings) -> None:
        model, self._source, self._settings = source.model, source, settings
        self.notes = ["The base floats, as the file has it."] * model.floats
        given = {"usd": source.config.usd, "variants": source.config.variants, "xacro_args": source.config.xacro_args}
        solver = Solver(self_collisions=model.self_collisions, filter_start_overlaps=False)  # Until a pose is chosen.
        self._adopt(RobotConfig(**given, name=name, fix_root_link=not model.floats, solver=solver))  # type: ignore[arg-type]

    def _adopt(self, config: RobotConfig) -> None:
        self.plan: LoadedRobot = prepare_robot(replace(self._source, config=config), self._settings)

    def _change(self, **changes: Any) -> None:
        self._adopt(replace(self.plan.config, **changes))

    def roles(self) -> None:
        """Where the file drives some joints, one with no drive at all was meant to have none."""
        roles = self.plan.roles
        idle = [
            j.name for j in roles.joints if j.name in roles.driven and j.drive.effort is None and j.drive.stiffness == 0
        ]
        if len(idle) == len(roles.driven):
            idle = []
        elif idle:
            self.notes.append(f"Joints that the file gives no actuator are passive: {join_names(idle)}.")
        driven = tuple(name for name in roles.driven if name not in idle)
        if passive := tuple(name for name in roles.names if name not in driven):
            self._change(driven_joints=driven, passive_joints=passive)
        if roles.passive:
            self.notes.append(
                f"Mimic followers and the undriven joints of loops are passive: {join_names(roles.passive)}."
            )

    def friction(self) -> None:
        if stuck := [name for each in self.plan.findings if each.code == "friction_high" for name in each.subjects]:
            note = f"The file's friction takes half of the effort or more, and is set to 0: {join_names(stuck, 4)}."
            if kept := [j for j in self.plan.roles.joints if j.friction and j.name not in stuck]:
                amounts = (f"{j.name} ({j.friction:g} {j.effort_unit})" for j in kept)
                note += f" These keep theirs, which may be overstated too: {join_names(amounts, 4)}."
            self.notes.append(note)
            self._change(joint_friction=dict.fromkeys(stuck, 0.0))

    def start_pose(self) -> None:
        """The file's own, or the nearest to 0, unless a pose further from the limits has fewer links in each other."""
        model, joints = self.plan.setup.model, [j for j in self.plan.roles.joints if j.name in self.plan.roles.powered]
        nearest = {joint.name: joint.clamp(model.home.get(joint.name, 0.0)) for joint in joints if not joint.mimic}
        middles = {joint.name: (joint.lower + joint.upper) / 2 for joint in joints if joint.limited and not joint.mimic}
        overlaps, tried = Overlaps(self.plan.setup), []
        for part in (0, 0.1, 0.3, 1):
            pose = {name: at + part * (middles.get(name, at) - at) for name, at in nearest.items()}
            self._change(init_joint_pos={name: significant(at, 7) for name, at in pose.items() if at})
            pairs = [pair for pair in overlaps.colliding(self.plan.setup.start) if FLOOR not in pair]
            tried.append((len(pairs), part, pairs, self.plan))
            if not pairs:
                break
        _, part, pairs, self.plan = min(tried, key=lambda each: each[:2])
        if part:
            self.notes.append(
                f"The start is {part:.0%} of the way to the middle of the ranges, where fewer links overlap."
            )
        solver = replace(self.plan.config.solver, filter_start_overlaps=True)
        if len(pairs) > _PAIRS_WORTH_LISTING:
            self.notes.append(f"{len(pairs)} pairs of links overlap at the start, so self-collisions are off.")
            solver = replace(solver, self_collisions=False)
        elif pairs:
            self.notes.append(
                f"Links that overlap at the start are set not to collide: {join_names(map(' and '.join, pairs), 4)}."
            )
            solver = replace(solver, filtered_pairs=tuple(pairs))
        self._change(solver=solver, spawn_pos=self.plan.position if any(self.plan.position) else None)

    def gains(self) -> None:
        plan, omega = self.plan, 2 * math.pi * SIZED_HERTZ
        inertia, gains = plan.inertias, plan.gains
        if stiff := [
            name for name in checks.too_stiff(plan.setup.model, gains, inertia, plan.setup.dt) if _has_gains(plan, name)
        ]:
            self.notes.append(
                f"The file's gains are too stiff for the step, and are sized anew: {join_names(stiff, 4)}."
            )
            gains = replace(
                gains,
                stiffness=gains.stiffness | {name: significant(inertia[name] * omega**2, 4) for name in stiff},
                damping=gains.damping | {name: significant(2 * inertia[name] * omega, 4) for name in stiff},
            )
        self.notes += [each.message for each in plan.findings if each.code in ("gains_sized", "effort_zero")]
        self._change(actuator=replace(gains.as_actuator(plan.roles), velocity=None))

    def camera_and_poses(self) -> None:
        plan = self.plan
        poses = np.array(list(link_poses(plan.setup.model, plan.start).values()))
        camera = frame_points(
            render_scene_of(plan.setup, ()).points(poses, len(poses)), THREE_QUARTER, 4 / 3, _ROOM_TO_MOVE
        )
        eye, target = (tuple(round(value, 3) for value in point) for point in (camera.eye, camera.target))
        joints = [j for j in plan.roles.joints if j.name in plan.roles.driven and j.limited]
        home = {j.name: round((plan.start[j.name] - j.lower) / (j.upper - j.lower or 1), 4) for j in joints}
        starters = {"home": home, "middle": {".*": 0.5}, "low": {".*": 0.2}, "high": {".*": 0.8}} if joints else {}
        told = "Poses go from 0 at a joint's lower limit to 1 at its upper. For a hand, add `open` and `grasp`."
        self.notes += [told] * bool(starters)
        self._change(camera=CameraConfig(eye=eye, target=target), poses=starters)  # type: ignore[arg-type]


def _has_gains(plan: LoadedRobot, name: str) -> bool:
    return any(joint.name == name and joint.drive.stiffness for joint in plan.roles.joints)


if __name__ == "__main__":
    serve(init)
