"""The latest tuning and grasp test of the loaded robot, which its report shows."""

from dataclasses import dataclass
from typing import NamedTuple

from dex_isaac_mcp.config.gains import Gains
from dex_isaac_mcp.measure.tools.grasp import Grasp
from dex_isaac_mcp.measure.tools.response import Tuning
from dex_isaac_mcp.media.charts import Curves


class LastTuning(NamedTuple):
    tuning: Tuning
    chart: Curves | None
    before: Gains
    after: Gains


@dataclass
class LastResults:
    """The latest of each test. A grasp comes with the gains under which it was tested."""

    tuning: LastTuning | None = None
    grasp: tuple[Grasp, Gains] | None = None
