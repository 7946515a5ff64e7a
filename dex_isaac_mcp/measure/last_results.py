"""The latest tests of the loaded robot, which are kept for its report and for the dashboard."""

from dataclasses import dataclass
from typing import NamedTuple

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.config.robot import Coupling
from dex_isaac_mcp.engines.base import Prop, Setup
from dex_isaac_mcp.measure.tools.grasp import GraspResult
from dex_isaac_mcp.measure.tools.range_test import RangeTestResult
from dex_isaac_mcp.measure.tools.response import TuningResult
from dex_isaac_mcp.media.charts import Curves
from dex_isaac_mcp.models.transforms import Array
from dex_isaac_mcp.scene.rig import Rig


class LastTuning(NamedTuple):
    """An autotune, with the gains that it started from and the gains that it found. `robot` is a scene's key."""

    result: TuningResult
    chart: Curves | None
    before: Gains
    after: Gains
    robot: str
    setup: Setup


class LastGrasp(NamedTuple):
    """A grasp test, with the gains under which it was run."""

    result: GraspResult
    gains: Gains
    robot: str


class LastRangeTest(NamedTuple):
    """A range test, with the gains, the robots and the props under which it was run."""

    result: RangeTestResult
    gains: Gains
    setup: Setup
    couplings: tuple[Coupling, ...]
    props: dict[str, Prop]
    prop_poses: Array


def prop_poses(rig: Rig) -> Array:
    """Where the props are now, as (props, 4, 4)."""
    return rig.engine.body_poses()[len(rig.setup.model.links) :]


@dataclass
class LastResults:
    """The latest result of each test, or None if the test has not been run on this robot."""

    tuning: LastTuning | None = None
    grasp: LastGrasp | None = None
    range_test: LastRangeTest | None = None
