"""Answers the watching commands. Nothing here takes a physics step or restores a state, so results stay the same."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dex_isaac_mcp.config.policy import COMMAND_ELEMENTS
from dex_isaac_mcp.engines.base import Setup
from dex_isaac_mcp.errors import BadArgumentError, UnsupportedError
from dex_isaac_mcp.measure.last_results import LastResults, LastTuning, prop_poses
from dex_isaac_mcp.measure.tools.response import APPLIED, NOT_APPLIED, TuningResult
from dex_isaac_mcp.measure.tuning.autotune import with_tuned_gains
from dex_isaac_mcp.media.drawable import RenderScene
from dex_isaac_mcp.models.transforms import Array, to_quaternion
from dex_isaac_mcp.motion.goals import tool_frame
from dex_isaac_mcp.planning.group import arm_of
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.wave import working_range
from dex_isaac_mcp.sim.contacts import KnownContacts, contact_totals, describe_contact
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

_PROP_TOLERANCE = 0.01  # In m, and about as much in rad.


@dataclass
class _Seen:
    """What was worked out for earlier requests, each with what it was worked out from."""

    scene: RenderScene | None = None
    scenery_id: str = ""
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
        is_base_fixed=not rig.setup.robots[0].floats,
        base_height=None,
        payloads={payload.link: payload.mass for payload in bench.scene.payloads if payload.mass},
        bodies=rig.body_names()[:-1],
        joints=[],
        props=[],
        contacts=None,
        tool=None,
        policy=None,
        range_test=last.range_test.result if last.range_test else None,
        is_range_test_current=_is_range_test_current(bench),
        tuning=_as_it_stands(tuning, bench) if tuning else None,
        is_tuning_current=bool(
            tuning
            and tuning.setup is rig.setup
            and (bench.gains_in_force == tuning.before or _is_applied(tuning, bench))
        ),
    )
    if rig.diverged:
        return details
    poses = rig.engine.body_poses()
    return replace(
        details,
        base_height=float(poses[0, 2, 3]),
        joints=_driven_joints(bench),
        props=[PropRow(name, pose[:3, 3].tolist()) for name, pose in zip(rig.props, prop_poses(rig), strict=True)],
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
    """An engine has contacts only right after a step, and a test's end takes them away. So they are read before one."""
    rig, known = bench.rig, bench.state_of(KnownContacts)

    def read() -> list[ContactReport] | None:
        with suppress(UnsupportedError):
            contacts = [describe_contact(rig, contact) for contact in contact_totals(rig)]
            if not rig.in_trial:
                known.remember(rig, contacts)
            return contacts
        return None

    rig.before_trial = read
    return read() if rig.has_just_stepped else known.at(poses)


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


def _as_it_stands(tuning: LastTuning, bench: Workbench) -> TuningResult:
    """The result, without what its verdict said then about whether the gains are set."""
    verdict = tuning.result.verdict.removesuffix(NOT_APPLIED).partition(APPLIED)[0].rstrip()
    return replace(tuning.result, applied=_is_applied(tuning, bench), verdict=verdict)


def _is_applied(tuning: LastTuning, bench: Workbench) -> bool:
    """Whether the joints that met the goal have their tuned gains, whatever the other joints have."""
    met = [row for row in tuning.result.joints if row.met]
    return bool(met) and with_tuned_gains(bench.gains_in_force, met) == bench.gains_in_force


def _is_range_test_current(bench: Workbench) -> bool:
    last, rig = bench.state_of(LastResults).range_test, bench.rig
    if not (last and last.gains == bench.gains_in_force and last.setup is rig.setup and last.props == rig.props):
        return False
    if rig.in_trial or rig.diverged:
        return True
    has_prop_moved = not np.allclose(prop_poses(rig), last.prop_poses, atol=_PROP_TOLERANCE)
    return last.couplings == rig.couplings and not has_prop_moved


def _blocked_bodies(bench: Workbench) -> list[int]:
    """The links that a blocked joint's row names, or where it names none, the link that the joint moves."""
    last, model = bench.state_of(LastResults).range_test, bench.rig.setup.model
    if not (last and _is_range_test_current(bench)):
        return []
    child_of = {joint.name: joint.child for joint in model.movable}
    names = {name for row in last.result.blocked for name in row.links or [child_of.get(row.joint, "")]}
    return [body for body, name in enumerate(bench.rig.body_names()[:-1]) if name in names]
