"""The work on a run's recordings that needs numpy, and so is done in a worker process."""

from pathlib import Path

from dex_isaac_mcp.core.frozen import frozen
from dex_isaac_mcp.live.tools.watching import Diagnosis
from dex_isaac_mcp.runners.worker_request import WorkerRequest


@frozen
class DrawRecording(WorkerRequest[float | None]):
    """Draw the frames that a run recorded, and delete their file. The result is a clip's length in seconds.

    Attributes:
        path: The file to write: a .png for a picture, or a .gif for a clip.
        budget_mb: Given only for a progress clip. The clips in its folder are then thinned out to this size.
    """

    handler = "live.film:draw_recording"
    activity = "drawing the recording"

    recording: Path
    path: Path
    budget_mb: float | None = None


@frozen
class DiagnoseTrace(WorkerRequest[Diagnosis]):
    """Look for faults in the motion that an .npz trace holds."""

    handler = "live.diagnosis.report:diagnose_trace"
    activity = "diagnosing the trace"

    path: Path
