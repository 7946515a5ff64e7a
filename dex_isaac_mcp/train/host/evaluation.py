"""The handlers of train_eval and train_play."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.replay_jobs import play_live
from dex_isaac_mcp.train.host.runs.episodes import EPISODES
from dex_isaac_mcp.train.host.service import MachineFailedError, Runs
from dex_isaac_mcp.train.tools.policies import Clip, Evaluate, Evaluation, Play, Unfinished

__all__ = ["EPISODES", "MachineFailedError", "evaluate", "play", "play_live"]


def evaluate(command: Evaluate, call: Call, without: list[str] | None = None) -> Evaluation | Unfinished:
    """Handle train_eval. `without` is for callers that have not moved to `Runs.evaluate`."""
    return Runs(call).evaluate(command, without or ())


def play(command: Play, call: Call, without: list[str] | None = None) -> Clip | Unfinished:
    """Handle train_play. `without` is for callers that have not moved to `Runs.play`."""
    return Runs(call).play(command, without or ())
