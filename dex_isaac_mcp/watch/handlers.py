"""Answers the watching commands. Nothing here takes a physics step or restores a state, so results stay the same."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.measure.last_results import LastResults
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.motion.goals import tool_frame
from dex_isaac_mcp.planning.group import arm_of
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.wave import working_range
from dex_isaac_mcp.sim.contacts import contact_totals, describe_contact
from dex_isaac_mcp.sim.tools.props import ContactReport
from dex_isaac_mcp.sim.view_controls import PUSH_SECONDS, PolicyControls
from dex_isaac_mcp.sim.workbench import Workbench
from dex_isaac_mcp.watch.tools import (
    CommandElement,
    DrivenJoint,
    MeshPart,
    PolicyPanel,
    PropRow,
    SceneDetails,
    SceneFrame,
    Scenery,
    ToolPoint,
    WatchDetails,
    WatchFrame,
)


@dataclass
class _Seen:
    """What was worked out for earlier requests, each with what it was worked out from."""

    scene: RenderScene | None = None
    scenery_id: str = ""
    contact_poses: bytes = b""
    contacts: list[ContactReport] | None = None
    setup: Setup | None = None
    tool: str | None = None


def watch_frame(command: WatchFrame, bench: Workbench, progress: Progress) -> SceneFrame:
    """Handle `watch_frame`."""
    rig, seen = bench.rig, bench.state_of(_Seen)
    scene = rig.engine.scene()
    if scene is not seen.scene:
        seen.scene, seen.scenery_id = scene, os.urandom(4).hex()
    poses = None if rig.diverged else rig.engine.body_poses()
    tool = None if poses is None else _tool(bench, poses)
    camera = bench.cameras.viewport
    return SceneFrame(
        load_id=bench.load_id,
        scenery_id=seen.scenery_id,
        scenery=None if command.scenery_id == seen.scenery_id else _scenery(scene),
        is_stepping=bench.playing or bool(bench.busy),
        poses=[] if poses is None else _pose_rows(poses),
        camera=np.array([camera.eye, camera.target], float).tolist(),
        travel=PolicyControls(rig).travel(poses).tolist() if bench.policy and poses is not None else [0, 0, 0],
        contacts=[] if poses is None else _contacts(bench, poses) or [],
        blocked=_blocked_bodies(bench),
        tool=tool.pos if tool else None,
    )


def watch_details(command: WatchDetails, bench: Workbench, progress: Progress) -> SceneDetails:
    """Handle `watch_details`. After a divergence the positions mean nothing, so no joint or prop is given."""
    rig, last = bench.rig, bench.state_of(LastResults)
    tuning = last.tuning
    details = SceneDetails(
        load_id=bench.load_id,
        in_trial=rig.in_trial,
        joints=[],
        props=[],
        contacts=None,
        tool=None,
        policy=None,
        range_test=last.range_test.result if last.range_test else None,
        is_range_test_current=_is_range_test_current(bench),
        tuning=replace(tuning.result, applied=bench.gains_in_force == tuning.after) if tuning else None,
        is_tuning_current=bool(tuning and bench.gains_in_force in (tuning.before, tuning.after)),
    )
    if rig.diverged:
        return details
    poses = rig.engine.body_poses()
    prop_poses = poses[len(rig.setup.model.links) :]
    return replace(
        details,
        joints=_driven_joints(bench),
        props=[PropRow(name, pose[:3, 3].tolist()) for name, pose in zip(rig.props, prop_poses, strict=True)],
        contacts=_contacts(bench, poses),
        tool=_tool(bench, poses),
        policy=_policy_panel(bench),
    )


def _scenery(scene: RenderScene) -> Scenery:
    def encoded(values: Array, dtype: str) -> str:
        return base64.b64encode(values.astype(dtype).tobytes()).decode()

    parts = [
        MeshPart(part.body, encoded(part.vertices, "<f4"), encoded(part.faces, "<u4"), list(map(float, part.color)))
        for part in scene.parts
    ]
    return Scenery(parts, scene.ground)


def _pose_rows(poses: Array) -> list[list[float]]:
    rows: list[list[float]] = np.round([[*pose[:3, 3], *to_quaternion(pose)] for pose in poses], 5).tolist()
    return rows


def _driven_joints(bench: Workbench) -> list[DrivenJoint]:
    rig, gains = bench.rig, bench.gains_in_force
    positions = rig.positions()
    reserved = rig.resident.reserved_joints if rig.resident else frozenset()
    rows = []
    for name in rig.roles.driven:
        joint, index = rig.joint(name), rig.index[name]
        low, high = working_range(joint, float(rig.setup.start[index]))
        row = DrivenJoint(
            name=name,
            unit=joint.unit,
            position=float(positions[index]),
            target=float(rig.targets[index]),
            low=low,
            high=high,
            is_limited=joint.limited,
            is_reserved=name in reserved,
            stiffness=gains.value("stiffness", name),
            damping=gains.value("damping", name),
        )
        rows.append(row)
    return rows


def _contacts(bench: Workbench, poses: Array) -> list[ContactReport] | None:
    """An engine has contacts only right after a step. They still hold after a test that put every body back."""
    rig, seen = bench.rig, bench.state_of(_Seen)
    if not rig.has_just_stepped:
        return seen.contacts if poses.tobytes() == seen.contact_poses else None
    contacts = None
    with suppress(UnsupportedError):
        contacts = [describe_contact(rig, contact) for contact in contact_totals(rig)]
    if not rig.in_trial:
        seen.contacts, seen.contact_poses = contacts, poses.tobytes()
    return contacts


def _tool(bench: Workbench, poses: Array) -> ToolPoint | None:
    """The point that sim_move_to moves by default. A robot that walks, or has several hands, has none."""
    rig, seen = bench.rig, bench.state_of(_Seen)
    model = rig.setup.model
    if seen.setup is not rig.setup and not rig.in_trial:
        seen.setup, seen.tool = rig.setup, None
        with suppress(BadArgumentError, UnsupportedError):
            frame = tool_frame(model, model.bases[0])
            arm_of(model, rig.roles, model.find_frame(frame)[0])
            seen.tool = None if rig.setup.robots[0].floats else frame
    if not seen.tool or bench.policy:
        return None
    link, offset = model.find_frame(seen.tool)
    return ToolPoint(seen.tool, (poses[model.link_index[link]] @ offset)[:3, 3].round(5).tolist())


def _policy_panel(bench: Workbench) -> PolicyPanel | None:
    controller = bench.policy
    if not controller:
        return None
    controls = PolicyControls(bench.rig)
    ranges = {slider.label: (slider.low, slider.high) for slider in controls.sliders}
    names = COMMAND_ELEMENTS[controller.policy.config.command.kind] if controller.policy.is_commanded else ()
    command = [
        CommandElement(name, value, *ranges.get(name, (-1, 1)))
        for name, value in zip(names, controller.command.tolist(), strict=False)
    ]
    pushes = {name: list(controls.push_force(name)) for name in controls.buttons}
    return PolicyPanel(command, bench.rig.setup.robots[0].base, pushes, PUSH_SECONDS)


def _is_range_test_current(bench: Workbench) -> bool:
    last, rig = bench.state_of(LastResults).range_test, bench.rig
    return bool(last and last.gains == bench.gains_in_force and last.setup is rig.setup and last.props == rig.props)


def _blocked_bodies(bench: Workbench) -> list[int]:
    """The links that a blocked joint's row names, or where it names none, the link that the joint moves."""
    last, model = bench.state_of(LastResults).range_test, bench.rig.setup.model
    if not (last and _is_range_test_current(bench)):
        return []
    child_of = {joint.name: joint.child for joint in model.movable}
    names = {name for row in last.result.blocked for name in row.links or [child_of.get(row.joint, "")]}
    return [body for body, name in enumerate(bench.rig.body_names()[:-1]) if name in names]
