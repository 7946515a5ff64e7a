"""The handlers of train_eval and train_play."""

from dex_isaac_mcp.runners.call import Call
from dex_isaac_mcp.train.host.service import Runs
from dex_isaac_mcp.train.tools.policies import Clip, Evaluate, Evaluation, Play, Unfinished


def evaluate(command: Evaluate, call: Call) -> Evaluation | Unfinished:
    """Handle train_eval."""
    return Runs(call).evaluate(command)


def play(command: Play, call: Call) -> Clip | Unfinished:
    """Handle train_play."""
    return Runs(call).play(command)


def play_live(command: Play, call: Call) -> int:
    """Handle `dex-isaac train play --live`."""
    return Runs(call).play_live(command)
