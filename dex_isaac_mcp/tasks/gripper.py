"""Works out from an arm with a gripper alone where its fingers meet, and where it can reach down to the floor."""

from typing import NamedTuple

import numpy as np

from dex_isaac_mcp.engines.mujoco.engine import MujocoEngine
from dex_isaac_mcp.errors import BadArgumentError
from dex_isaac_mcp.models.chains import chain_to, hands_of
from dex_isaac_mcp.models.kinematics import link_poses
from dex_isaac_mcp.models.shapes import collider_points
from dex_isaac_mcp.models.transforms import Array, apply, inverse, normalized, transform
from dex_isaac_mcp.scene.hand import Hand
from dex_isaac_mcp.scene.load import LoadedRobot
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.scene.rig import Rig
from dex_isaac_mcp.tasks.manipulation import solve_ik

_STAGES = 3  # Open, half closed and closed.
_FRONT = 0.3  # The share of a finger's last link, from its far end, that grips.
_DISTANCES = (0.5, 0.4, 0.6, 0.3, 0.7)  # From the arm's first joint, as fractions of the arm's length.
_IK_TOLERANCE = 2e-3  # m
_DOWN = np.array([0.0, 0, -1])


class Gripper(NamedTuple):
    """An arm's gripper.

    Attributes:
        palm: The link that carries the fingers.
        tool: The frame between the fingertips, in the palm's. They close along its x, and point along its z.
        gap: The metres between the open fingers.
        fingers: The last link of each finger.
        open_positions: The joints' positions with the gripper open, for those that closing moves.
        length: The length of the arm, in m.
    """

    palm: str
    tool: Array
    gap: float
    fingers: tuple[str, ...]
    arm_joints: tuple[str, ...]
    open_positions: dict[str, float]
    length: float


def find_gripper(robot: LoadedRobot) -> Gripper:
    """Find the gripper by opening and closing it in a simulation."""
    setup = robot.setup.held_in_the_air()
    model = setup.model
    hint = (
        "Give an arm with a gripper of two fingers, such as franka. robot_attach puts a gripper on an arm. "
        "The task Reach needs none."
    )
    if not hands_of(model):
        raise BadArgumentError(f"no gripper was found on {robot.name}", hint)
    tree = hands_of(model)[0]
    hand = Hand(Rig(MujocoEngine(setup), setup, robot.roles, robot.gains), robot.poses, None, Progress(), tree)
    if len(hand.tips) != 2:
        raise BadArgumentError(f"the hand of {robot.name} has {len(hand.tips)} fingers", hint)
    (_, positions, opened), (_, _, half_closed), (_, closed_positions, _) = hand.stages(
        hand.widest_targets, hand.closed_targets, _STAGES
    )
    fingers = tuple(model.welded_to[tip.link] for tip in hand.tips)
    merged = model.merged_links()
    if not all(merged[finger].colliders for finger in fingers):
        raise BadArgumentError(f"a finger of {robot.name} has no colliders", "robot_check says if meshes are missing.")

    def in_palm(poses: Array, link: str, points: Array) -> Array:
        return apply(inverse(poses[model.link_index[tree.palm]]) @ poses[model.link_index[link]], points)

    pads = np.array([in_palm(half_closed, tip.link, tip.offset) for tip in hand.tips])
    across = normalized(pads[0] - pads[1])
    along = normalized(pads.mean(axis=0) - across * (across @ pads.mean(axis=0)))
    axes = np.column_stack([across, np.cross(along, across), along])

    def fronts(poses: Array) -> list[Array]:
        """The points of each finger's gripping end, along `axes`."""
        clouds = [in_palm(poses, finger, collider_points(merged[finger].colliders)) @ axes for finger in fingers]
        depth = _FRONT * min(np.ptp(cloud[:, 2]) for cloud in clouds)
        return [cloud[cloud[:, 2] >= cloud[:, 2].max() - depth] for cloud in clouds]

    first, second = fronts(half_closed)
    middle = np.mean([(cloud.min(axis=0) + cloud.max(axis=0)) / 2 for cloud in (first, second)], axis=0)
    middle[0] = (first[:, 0].min() + second[:, 0].max()) / 2
    first, second = fronts(opened)
    gap = float(first[:, 0].min() - second[:, 0].max())
    if gap <= 0:
        raise BadArgumentError(f"the open fingertips of {robot.name} do not face each other across a gap", hint)
    moves = np.abs(positions - closed_positions) > 1e-3
    arm = chain_to(model, tree.palm)
    poses = link_poses(model, robot.start)
    corners = np.array([*(poses[joint.child][:3, 3] for joint in arm), apply(poses[tree.palm], axes @ middle)])
    return Gripper(
        palm=tree.palm,
        tool=transform(axes @ middle, axes),
        gap=gap,
        fingers=fingers,
        arm_joints=tuple(joint.name for joint in arm if joint.name in robot.roles.driven),
        open_positions={
            name: hand.widest_targets.get(name, float(positions[index]))
            for index, name in enumerate(robot.roles.names)
            if moves[index] and name not in {joint.name for joint in arm}
        },
        length=float(np.linalg.norm(np.diff(corners, axis=0), axis=1).sum()),
    )


def hover_pose(robot: LoadedRobot, gripper: Gripper, place: Array | None, low: float, high: float) -> dict[str, float]:
    """The arm's positions with its gripper pointing down, `high` metres above a place where it can get down to `low`.

    Args:
        place: Its x and y. By default it is in the direction of the gripper's start, at about half the arm's length.
    """
    model = robot.setup.model
    poses = link_poses(model, robot.start)
    shoulder = poses[chain_to(model, gripper.palm)[0].child][:2, 3]
    outwards = (poses[gripper.palm] @ gripper.tool)[:2, 3] - shoulder
    outwards = normalized(outwards) if np.linalg.norm(outwards) > 0.1 * gripper.length else np.array([1.0, 0])
    places = [shoulder + share * gripper.length * outwards for share in _DISTANCES] if place is None else [place]
    for candidate in places:
        solutions = [
            solve_ik(
                robot, gripper.palm, gripper.tool, gripper.arm_joints, np.append(candidate, z), _IK_TOLERANCE, _DOWN
            )
            for z in (low, high)
        ]
        if all(is_reached for _, is_reached in solutions):
            return dict(zip(gripper.arm_joints, solutions[1][0].round(4).tolist(), strict=True))
    hint = "Set env.cube_centre to a place on the floor that it reaches, or lower env.height."
    raise BadArgumentError(f"{robot.name} cannot point its gripper down at the floor, and {high:.2g} m above it", hint)
