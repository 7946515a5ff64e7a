"""Fetches frames from a run that is training, for a 3D view. The run records only while it is asked to."""

from dex_isaac_mcp.live.host.client import send
from dex_isaac_mcp.live.tools.watching import Look
from dex_isaac_mcp.media.clip import ClipBuffer
from dex_isaac_mcp.protocol import mailbox
from dex_isaac_mcp.train.host.runs.sessions import Session

CLIP_SECONDS = 3


def fetch_clip(session: Session, env: int | str, seconds: float) -> ClipBuffer:
    """Have the run record one env for this many simulated seconds, or with 0 for one frame. It logs no event."""
    reply = send(session, Look(env=env, seconds=seconds, browser=True), lambda _: None)
    return load_and_delete(session, reply["file"])


def load_and_delete(session: Session, name: str) -> ClipBuffer:
    """Read the frames that a run has written into its media folder."""
    path = session.folder / mailbox.MEDIA / name
    clip = ClipBuffer.load(path)
    path.unlink()
    return clip
