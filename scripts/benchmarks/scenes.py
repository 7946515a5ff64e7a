"""What more robots and more props cost."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Row, in_turns
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings


def ten_robots(host: Host) -> Row:
    for sim in ("one", "ten"):
        host.call("sim_up", sim=sim, robot="franka")
    for number in range(1, 10):
        host.call("sim_add_robot", sim="ten", name=f"panda{number}", robot="franka", pos=[0, 2 * number, 0])
    steps = 2000
    ten, one, ratio = in_turns(
        lambda: host.call("sim_step", sim="ten", n=steps), lambda: host.call("sim_step", sim="one", n=steps), 1
    )
    figures = f"{steps / ten:,.0f} steps a second; one Panda {steps / one:,.0f}"
    return "step with ten Pandas", figures, f"{ratio:.1f} x", "at most 12 x"


def many_props(host: Host) -> Row:
    """The time includes the first step, in which the engine takes the props into its model."""

    def spawn(count: int) -> None:
        host.call("sim_reset", sim="one", settle=0)
        for number in range(count):
            place = [1 + number % 16 / 10, number // 16 / 10, 0.03]
            host.call("sim_spawn_object", sim="one", name=f"cube{number}", pos=place)
        host.call("sim_step", sim="one", n=1)

    many, few, ratio = in_turns(lambda: spawn(250), lambda: spawn(25), 1)
    return "spawn 250 props and step", f"{many:.2f} s; 25 props {few:.3f} s", f"{ratio:.1f} x", "at most 12 x"


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock"))
    try:
        yield ten_robots(host)
        yield many_props(host)
    finally:
        for sim in ("one", "ten"):
            host.call("sim_down", sim=sim)
