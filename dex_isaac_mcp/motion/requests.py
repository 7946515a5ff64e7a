"""What the simulator asks of the planner, and what it gets back. Both can be sent to and from a worker."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.planning.goal import Goal
from dex_isaac_mcp.planning.group import JointGroup
from dex_isaac_mcp.planning.scene import PlanningScene
from dex_isaac_mcp.planning.trajectory import Pace, Trajectory
from dex_isaac_mcp.runners.worker import run_worker
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.scene.hand import NamedPoses, Targets
from dex_isaac_mcp.scene.progress import Progress
from dex_isaac_mcp.settings import PLANNER_PYTHON, Settings

Answer = TypeVar("Answer")


class Failure(NamedTuple):
    """Why something could not be done: a cause or a stage as a tool's result has it, and the whole sentences."""

    kind: Any
    reason: str


@dataclass(frozen=True, eq=False)
class PlanRequest(Generic[Answer]):
    """The base of a request about a scene and the joints that may move in it.

    Attributes:
        planner: The function that takes the request and a `Progress`, as `MODULE:NAME` in this folder.
    """

    planner: ClassVar[str]

    scene: PlanningScene
    group: JointGroup

    def answer_here(self, progress: Progress) -> Answer:
        """Answer in this process. The planner's libraries are imported only now."""
        answer: Answer = resolve_name(f"{__package__}.{self.planner}")(self, progress)
        return answer


class IkAnswer(NamedTuple):
    """A configuration with its errors in m and in rad. With a `failure`, it is the nearest miss."""

    configuration: Array
    errors: tuple[float, float]
    failure: Failure | None


@dataclass(frozen=True, eq=False)
class IkRequest(PlanRequest[IkAnswer]):
    planner = "plan_move:find_ik"

    goal: Goal


@dataclass(frozen=True, eq=False)
class MoveRequest(PlanRequest[Trajectory | Failure]):
    """A move to a link's `goal`. If a `configuration` is given, it is the one to end in."""

    planner = "plan_move:plan_move"

    goal: Goal
    configuration: Array | None
    path: str
    pace: Pace


class PickPlan(NamedTuple):
    """The fingers' targets before and during the grasp, and the arm's motions.

    Attributes:
        opens_first: Whether the fingers have room to open where the hand is. If not, they open after `reach`.
        height: How far `lift` goes up, in m.
        neighbours: The bodies that the prop lies on or beside, and may brush against as it is lifted.
        held_in_rehearsal: If not, no grasp did, and this is the first that was tried.
    """

    opened: Targets
    closed: Targets
    reach: Trajectory
    approach: Trajectory
    lift: Trajectory
    opens_first: bool
    height: float
    neighbours: list[str]
    held_in_rehearsal: bool


@dataclass(frozen=True, eq=False)
class PickRequest(PlanRequest[PickPlan | Failure]):
    """A pick by the hand that has this `palm`. `pose` is the one of `poses` that the user chose to close it."""

    planner = "plan_pick:plan_pick"

    prop: str
    palm: str
    lift: float
    poses: NamedPoses
    pose: str | None


class PlacePlan(NamedTuple):
    """The arm's motions, and the fingers' targets that let go.

    Attributes:
        support: The body that the prop will come down on.
        stands_at: The height of its origin once it does, in m.
        drop: How far above that it is to be let go.
    """

    carry: Trajectory
    lower: Trajectory
    opened: Targets
    retreat: Trajectory
    support: str
    stands_at: float
    drop: float


@dataclass(frozen=True, eq=False)
class PlaceRequest(PlanRequest[PlacePlan | Failure]):
    """Setting down a prop that the scene has as carried.

    Attributes:
        rotation: How it is to stand, in the world frame. If it must, it may be turned about the vertical.
        opened: The fingers' targets before they closed on it, if those are known.
    """

    planner = "plan_place:plan_place"

    prop: str
    pos: Array | None
    on: str | None
    rotation: Array
    opened: Mapping[str, float] | None
    poses: NamedPoses


@dataclass(frozen=True, eq=False)
class PlannerWork(WorkerRequest[Answer]):
    """A request on its way to a worker. `meshes` is the folder that keeps the convex parts of concave colliders."""

    handler = "motion.worker:answer"
    activity = "planning"

    request: PlanRequest[Answer]
    meshes: Path


def run_planner(request: PlanRequest[Answer], settings: Settings, progress: Progress) -> Answer:
    """Answer a request here, or in a worker if the daemon's own Python has no planner, as Isaac's has none."""
    progress.expect(0, "planning")
    python = os.environ.get(PLANNER_PYTHON)
    if not python:
        return request.answer_here(progress.uncounted())
    return run_worker(settings, lambda _: progress.add(0), PlannerWork(request, settings.cache / "meshes"), python)
