"""`dex-isaac demo`: poses a hand, tests its range, sweeps a gain, films it, tunes it and writes its report.

Then an arm puts a cube into a bin, on film.
"""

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

PrintLine = Callable[[str], None]
SimTool = Callable[..., dict[str, Any]]

_STIFFNESSES = (0.1, 0.3, 1, 3, 10)
_BLUE = (0.3, 0.5, 0.8)


def run_demo(
    settings: Settings, print_line: PrintLine, progress: Callable[[], AbstractContextManager[OnProgress | None]]
) -> None:
    """Run the demo on a temporary daemon, so that one that the user has running is left alone."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    with temporary_daemon(settings, "demo") as daemon_settings:

        def tool(tool_name: str, /, **args: Any) -> dict[str, Any]:
            with progress() as on_progress:
                return Host(daemon_settings, "demo").request(f"sim_{tool_name}", args, on_progress=on_progress)

        _load(tool, print_line)
        caption = _measure(tool, print_line)
        _film(tool, print_line, caption)
        _tune(tool, print_line)
        _pick_and_place(tool, print_line, *_arm_with_a_gripper(daemon_settings))
    print_line("\nThe demo's simulator has stopped.")
    print_line("Start your own with `dex-isaac sim up`, or connect an agent as the README describes.")


def _load(tool: SimTool, print_line: PrintLine) -> None:
    status = tool("up", robot="allegro_hand" if has_robot_data() else "hand")
    print_line(f"Loaded {status['robot']} on {status['engine']}, with {len(status['driven'])} driven joints.")
    if not has_robot_data():
        print_line(f"  This is the bundled hand. The Allegro hand needs the 'robots' extra. {install_hint('robots')}")
    for warning in status["warnings"]:
        print_line(f"  note: {warning}")
    tool("set_pose", name="open")
    tool("step", n=120)


def _measure(tool: SimTool, print_line: PrintLine) -> str:
    """Run the range test and a gain sweep, and return a caption for the film."""
    test = tool("range_test")
    print_line(_paragraph(f"Range test: {test['verdict']}"))
    sweep = tool("sweep", param="stiffness", values=list(_STIFFNESSES))
    print_line("\nGain sweep, over a 2 s wave:\n  stiffness (N·m/rad)   mean error (rad)")
    for row in sweep["results"]:
        outcome = row.get("error") or f"{row['mean_driven_err']:.3f}"
        print_line(f"  {row['stiffness']:>19g}   {outcome:>16}")
    print_line(f"  The stiffness is back at {sweep['restored_to']:g}.")
    return f"Range test: {test['arrived']} of {test['n']} joints arrive"


def _film(tool: SimTool, print_line: PrintLine, caption: str) -> None:
    """Record 8 s of motion in real time. The last frame is held for 1 s."""
    tool("set_backdrop", color=[0.8, 0.87, 0.95])
    tool("frame_robot", width=480, height=360, margin=1.12, raise_frac=0.1)
    tool("record_start", every=6, width=480, height=360)
    for pose in ("open", "fist", "point", "open"):
        tool("record_caption", text=f"sim_set_pose {pose}")
        tool("set_pose", name=pose)
        tool("step", n=120)
    tool("record_caption", text="sim_wave")
    tool("wave", n=360)
    tool("record_caption", text=caption)
    tool("step", n=120)
    clip = tool("record_stop", name="demo", fps=20)
    print_line(f"\nRecorded {clip['seconds']:g} s, {clip['bytes'] / 1e6:.2f} MB: {clip['path']}")


def _tune(tool: SimTool, print_line: PrintLine) -> None:
    """Spoil the gains on purpose, so that the tuning has something to improve, and then tune them."""
    tool("set_params", stiffness=_STIFFNESSES[0], damping=0.001)
    tuning = tool("autotune", apply=True, plot=False)
    print_line(
        _paragraph(f"Autotune, from a stiffness of {_STIFFNESSES[0]:g} and almost no damping: {tuning['verdict']}")
    )
    for when in ("before", "after"):
        responses = [row[when] for row in tuning["joints"] if row[when]]
        overshoot = max(response["overshoot"] for response in responses)
        error = max(response["steady_error"] for response in responses)
        print_line(f"  {when:>6}: overshoot up to {overshoot:.0%}, error up to {error:.3f} rad")
    print_line(f"\nThe report is {tool('report', name='demo')['path']}")


def _arm_with_a_gripper(settings: Settings) -> tuple[str, float]:
    """A robot that can pick things up, and its size beside the Franka's."""
    if has_robot_data():
        return "franka", 1.0
    path = settings.cache / "demo" / "arm_with_gripper.json"
    mount = {"robot": "arm", "link": "tool", "other": "gripper", "prefix": "gripper_", "path": path, "overwrite": True}
    return Host(settings, "demo").call("robot_attach", **mount)["path"], 0.6


def _pick_and_place(tool: SimTool, print_line: PrintLine, robot: str, scale: float) -> None:
    def scaled(*lengths: float) -> list[float]:
        return [scale * length for length in lengths]

    print_line(f"\nLoaded {tool('reload', robot=robot)['robot']}, with a cube and a bin.")
    tool("spawn_object", name="table", size=scaled(0.5, 0.9, 0.1), pos=scaled(0.55, 0, 0.05), static=True)
    tool(
        "spawn_object",
        name="bin",
        shape="bin",
        size=scaled(0.25, 0.25, 0.08),
        pos=scaled(0.5, 0.22, 0.14),
        static=True,
        color=_BLUE,
    )
    tool("spawn_object", name="cube", size=scaled(0.045, 0.045, 0.045), pos=scaled(0.5, -0.2, 0.1225))
    tool("set_capture_camera", eye=scaled(1.75, -0.75, 0.95), target=scaled(0.3, 0, 0.3))
    tool("record_start", every=8, width=480, height=360, caption="sim_pick cube")
    picked = tool("pick", object="cube")
    print_line(_paragraph(f"Pick: {picked['verdict']}"))
    if picked["held"]:
        tool("record_caption", text="sim_place on bin")
        print_line(_paragraph(f"Place: {tool('place', on='bin')['verdict']}"))
    print_line(f"\nThe film is {tool('record_stop', name='demo-pick', fps=15)['path']}")


def _paragraph(text: str) -> str:
    return "\n" + textwrap.fill(text, 100, subsequent_indent="  ")
