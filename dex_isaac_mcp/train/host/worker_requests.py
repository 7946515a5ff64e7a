"""What the host asks of the training feature's workers, and what they answer."""

from collections.abc import Sequence

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.runners.worker_request import WorkerRequest
from dex_isaac_mcp.train.tools.metrics import Difference


@frozen
class ReadParameters(WorkerRequest[dict[str, str]]):
    """Read a run's saved YAML and JSON files into dotted keys, with their values as text."""

    handler = "train.parameters:read_parameters"
    activity = "reading the run's saved parameters"

    files: list[str]


@frozen
class RunParameters:
    """One run of a comparison: what it was launched with, and the files in which its trainer saved the rest."""

    name: str
    launch: dict[str, object]
    files: list[str]


@frozen
class ParameterDifferences:
    """The parameters that are not the same in all runs, and a warning for each file that could not be compared."""

    differences: list[Difference]
    warnings: list[str]


@frozen
class CompareParameters(WorkerRequest[ParameterDifferences]):
    """Find the parameters that differ between runs."""

    handler = "train.parameters:compare_parameters"
    activity = "comparing the runs' parameters"

    runs: list[RunParameters]


@frozen
class Line:
    """One curve of a plot.

    Attributes:
        non_finite: The x of points that are NaN or infinite. They are marked at the top of the panel.
        rolled_back: The parts of the curve that a rollback undid. They are drawn faintly.
    """

    label: str
    x: Sequence[float]
    y: Sequence[float]
    non_finite: Sequence[float] = ()
    rolled_back: Sequence["Line"] = ()


@frozen
class Panel:
    """One pair of axes of a plot.

    Attributes:
        marks: Live changes, each as the x after which it was made and the kind of its event.
        replaced: Curves from before a restart. They are drawn in grey.
    """

    title: str
    lines: Sequence[Line]
    x_label: str = "step"
    marks: Sequence[tuple[float, str]] = ()
    replaced: Sequence[Line] = ()


@frozen
class DrawPlot(WorkerRequest[None]):
    """Draw panels into the PNG file `path`. With an empty title, each panel gets a legend."""

    handler = "train.plot:draw_plot"
    activity = "drawing the plot"

    title: str
    panels: Sequence[Panel]
    path: str
