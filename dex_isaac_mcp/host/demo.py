"""The main job from end to end: pose a hand, test its range, sweep a gain, film it, tune it and write its report."""

import signal
import sys
import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.errors import install_hint
from dex_isaac_mcp.host.router import Host
from dex_isaac_mcp.protocol.client import OnProgress
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.sim.host.lifecycle import temporary_daemon

Say = Callable[[str], None]
Tool = Callable[..., dict[str, Any]]

_STIFFNESSES = (0.1, 0.3, 1, 3, 10)


def run_demo(settings: Settings, say: Say, progress: Callable[[], AbstractContextManager[OnProgress | None]]) -> None:
    """The daemon has a socket of its own, so one that the user has running is left alone."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    with temporary_daemon(settings, "demo") as own:

        def tool(tool_name: str, /, **args: Any) -> dict[str, Any]:
            with progress() as on_progress:
                return Host(own).request(f"sim_{tool_name}", args, on_progress=on_progress)

        _load(tool, say)
        _film(tool, say, _measure(tool, say))
        _tune(tool, say)
    say("\nThe daemon is stopped. Start your own with `dex-isaac sim up`, or connect an agent: see the README.")


def _load(tool: Tool, say: Say) -> None:
    status = tool("up", robot="allegro_hand" if has_robot_data() else "hand")
    say(f"Loaded {status['robot']} on {status['engine']}, with {len(status['driven'])} driven joints.")
    if not has_robot_data():
        say(f"  This is the bundled hand. The Allegro needs the 'robots' extra. {install_hint('robots')}")
    for warning in status["warnings"]:
        say(f"  note: {warning}")
    tool("set_pose", name="open")
    tool("step", n=120)


def _measure(tool: Tool, say: Say) -> str:
    """Returns a caption for the film."""
    test = tool("range_test")
    say(_paragraph(f"Range test: {test['verdict']}"))
    sweep = tool("sweep", param="stiffness", values=list(_STIFFNESSES))
    say("\nGain sweep, over a 2 s wave:\n  stiffness (N·m/rad)   mean error (rad)")
    for row in sweep["results"]:
        outcome = row.get("error") or f"{row['mean_driven_err']:.3f}"
        say(f"  {row['stiffness']:>19g}   {outcome:>16}")
    say(f"  The stiffness is back at {sweep['restored_to']:g}.")
    return f"Range test: {test['arrived']} of {test['n']} joints arrive"


def _film(tool: Tool, say: Say, finding: str) -> None:
    """8 s of motion in real time, and a last frame held for 1 s."""
    tool("set_backdrop", color=[0.8, 0.87, 0.95])
    tool("frame_robot", width=480, height=360, margin=1.12, raise_frac=0.1)
    tool("record_start", every=6, width=480, height=360)
    for pose in ("open", "fist", "point", "open"):
        tool("record_caption", text=f"sim_set_pose {pose}")
        tool("set_pose", name=pose)
        tool("step", n=120)
    tool("record_caption", text="sim_wave")
    tool("wave", n=360)
    tool("record_caption", text=finding)
    tool("step", n=120)
    clip = tool("record_stop", name="demo", fps=20)
    say(f"\nRecorded {clip['seconds']:g} s, {clip['bytes'] / 1e6:.2f} MB: {clip['path']}")


def _tune(tool: Tool, say: Say) -> None:
    """From gains that are spoilt on purpose, so that there is something to see."""
    tool("set_params", stiffness=_STIFFNESSES[0], damping=0.001)
    tuning = tool("autotune", apply=True, plot=False)
    say(_paragraph(f"Autotune, from a stiffness of {_STIFFNESSES[0]:g} and almost no damping: {tuning['verdict']}"))
    for when in ("before", "after"):
        figures = [row[when] for row in tuning["joints"] if row[when]]
        overshoot, error = (max(each[key] for each in figures) for key in ("overshoot", "steady_error"))
        say(f"  {when:>6}: overshoot up to {overshoot:.0%}, error up to {error:.3f} rad")
    say(f"\nThe report is {tool('report', name='demo')['path']}")


def _paragraph(text: str) -> str:
    return "\n" + textwrap.fill(text, 100, subsequent_indent="  ")
