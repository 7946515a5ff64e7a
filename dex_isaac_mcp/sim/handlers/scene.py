"""The handlers of the tools that add robots to the scene, and act on it from outside physics."""

from dex_isaac_mcp.config.sensors import Payload
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.transforms import to_quaternion
from dex_isaac_mcp.scene import actions
from dex_isaac_mcp.scene.load import load_beside
from dex_isaac_mcp.scene.moves import by_name
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.scene.scene import prefix_of
from dex_isaac_mcp.scene.stats import round_measurement, round_measurements
from dex_isaac_mcp.sim.tools.scene import (
    AddedRobot,
    AddRobot,
    ApplyForce,
    PayloadReport,
    PendingForce,
    PendingForces,
    SetPayload,
    SetState,
    StateReport,
)
from dex_isaac_mcp.sim.workbench import Workbench


def add_robot(command: AddRobot, bench: Workbench, progress: Progress) -> AddedRobot:
    """Load a robot, and put it into the scene."""
    scene = bench.scene
    scene.check_new_name(command.name)
    with progress.following_log():
        robot = load_beside(scene.robot, command.robot, command.pos, command.rot, bench.settings, bench.backend.locate)
    scene.insert_robot(command.name, robot)
    bench.cameras.widen_to_all_robots()
    prefix = prefix_of(command.name)
    return AddedRobot(
        name=command.name,
        pos=robot.position,
        floating=not robot.setup.fix_root_link,
        driven=[prefix + name for name in robot.roles.driven],
        poses=[prefix + name for name in robot.poses],
        warnings=[*map(str, robot.findings), *robot.setup.model.warnings, *_overlap_warnings(scene.rig)],
    )


def set_state(command: SetState, bench: Workbench, progress: Progress) -> StateReport:
    """Set the given state, and warn if bodies then overlap."""
    scene = bench.scene
    rig = scene.rig
    if not any(value for key, value in vars(command).items() if key != "name"):
        hint = "Give `positions`, `velocities`, or the pose or velocity of a base or a prop."
        raise BadArgumentError("no state is given", hint)
    actions.set_state(scene, **vars(command))
    if command.name in rig.props:
        body = len(rig.setup.model.links) + list(rig.props).index(command.name)
    else:
        body = rig.setup.robot_named(scene.find_robot(command.name)).links[0]
    pose = rig.engine.body_poses()[body]
    return StateReport(
        positions={name: round_measurement(value) for name, value in by_name(rig, rig.positions()).items()},
        base_pos=round_measurements(pose[:3, 3]),
        base_rot=round_measurements(to_quaternion(pose)),
        warnings=_overlap_warnings(rig),
    )


def apply_force(command: ApplyForce, bench: Workbench, progress: Progress) -> PendingForces:
    """Start a push, and list all that are pending."""
    rig = bench.rig
    actions.apply_force(rig, command.link, command.force, command.torque, command.seconds)
    forces = [
        PendingForce(
            link=name,
            force=round_measurements(push.wrench[:3]),
            torque=round_measurements(push.wrench[3:]),
            seconds=round_measurement(push.steps * rig.setup.dt),
        )
        for name, push in rig.pushes.items()
    ]
    return PendingForces(forces)


def set_payload(command: SetPayload, bench: Workbench, progress: Progress) -> PayloadReport:
    """Set one link's payload, and list all of them."""
    bench.scene.put_payload(Payload(**vars(command)))
    return PayloadReport({payload.link: payload.mass for payload in bench.scene.payloads})


def _overlap_warnings(rig: Rig) -> list[str]:
    pairs = rig.describe_overlaps()
    return [f"These bodies overlap, and the next step will push them apart: {pairs}."] if pairs else []
