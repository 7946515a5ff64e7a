"""How the time to load a robot grows with its joints."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.timing import Row, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

LINK = """<link name="l{0}"><inertial><mass value="0.1"/><inertia ixx="1e-4" iyy="1e-4" izz="1e-4"/></inertial>
  <collision><geometry><box size="0.02 0.02 0.04"/></geometry></collision></link>"""
JOINT = """<joint name="j{1}" type="revolute"><parent link="l{0}"/><child link="l{1}"/><origin xyz="0 0 0.05"/>
  <axis xyz="0 1 0"/><limit lower="-1" upper="1" effort="100" velocity="10"/></joint>"""


def chain(folder: Path, joints: int) -> Path:
    parts = [LINK.format(0), *(LINK.format(n + 1) + JOINT.format(n, n + 1) for n in range(joints))]
    (path := folder / f"chain{joints}.urdf").write_text(f'<robot name="chain">{"".join(parts)}</robot>')
    return path


def measure(folder: Path) -> Iterator[Row]:
    host = Host(Settings(folder, folder / "simd.sock", renderer="raster"))
    urdfs = [chain(folder, joints) for joints in (50, 500)]
    usds = [host.call("robot_export", robot=urdf, format="usd")["path"] for urdf in urdfs]
    try:
        host.call("sim_up", robot="arm")
        for kind, files in (("URDF", urdfs), ("USD", usds)):
            rounds = [[seconds(partial(host.call, "sim_reload", robot=file)) for file in files] for _ in range(15)]
            short, long = map(median, zip(*rounds, strict=True))
            figures = f"{long:.2f} s; 50 joints {short:.3f} s"
            yield f"sim_reload of a 500-joint chain, {kind}", figures, f"{long / short:.1f} x", "at most 15 x"
        starts = []
        for urdf in urdfs * 3:
            host.call("sim_down")
            starts.append(seconds(partial(host.call, "sim_up", robot=urdf)))
        short, long = median(starts[::2]), median(starts[1::2])
        yield (
            "sim_up of that URDF, with the daemon's start",
            f"{long:.2f} s; 50 joints {short:.2f} s",
            f"{long / short:.1f} x",
            "at most 15 x",
        )
    finally:
        host.call("sim_down")
