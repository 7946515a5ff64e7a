"""The daemon and the embedded engine."""

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import mujoco
import psutil

from benchmarks.plain_mujoco import read_urdf
from benchmarks.timing import Row, in_turns, seconds
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.protocol import Client, ProtocolError
from dex_isaac_mcp.settings import Settings

ECHO_SERVER = """
import json, socket, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen(); print(flush=True)
peer = server.accept()[0]
for line in peer.makefile("rb"):
    peer.sendall(json.dumps(json.loads(line)).encode() + b"\\n")
"""


@contextmanager
def echo(folder: Path) -> Iterator[Callable[[], object]]:
    path = str(folder / "echo.sock")
    with subprocess.Popen([sys.executable, "-c", ECHO_SERVER, path], stdout=subprocess.PIPE) as server:
        assert server.stdout
        server.stdout.readline()
        with socket.socket(socket.AF_UNIX) as peer, peer.makefile("rb") as lines:
            peer.connect(path)

            def round_trip() -> object:
                peer.sendall(json.dumps({"id": 1, "cmd": "ping", "args": {}}).encode() + b"\n")
                return json.loads(lines.readline())

            yield round_trip


def ping(client: Client, folder: Path) -> Row:
    with echo(folder) as round_trip:
        ours, bare, ratio = in_turns(lambda: client.call("ping"), round_trip, 500)
    return "ping", f"{ours * 1e6:.0f} µs; a bare JSON echo {bare * 1e6:.0f} µs", f"{ratio:.2f} x", "at most 3 x"


def step_rate(client: Client) -> Row:
    """The baseline is MuJoCo's own reading of the URDF at its fastest: no drive, no gravity, no contact, no Python."""
    model = read_urdf(Path(client.call("status")["params"]["usd"])).compile()
    model.opt.timestep, model.opt.gravity[:] = 1 / 120, 0
    data = mujoco.MjData(model)
    data.qpos[:] = client.call("get_joint_state")["pos"]
    steps = 3000
    ours, bare, ratio = in_turns(lambda: client.call("step", n=steps), lambda: mujoco.mj_step(model, data, steps), 1)
    figures = f"{steps / ours:,.0f} a second; bare mj_step {steps / bare:,.0f}"
    return "step through the daemon, Panda", figures, f"{1 / ratio:.2f} x", "at least 0.4 x"


def responsiveness(host: Host, client: Client) -> list[Row]:
    answers: list[float] = []
    cancels: list[float] = []

    def long_call() -> None:
        with suppress(ProtocolError):
            client.call("step", n=1_000_000)

    with Client(host.settings.socket) as other:
        for _ in range(20):
            (thread := threading.Thread(target=long_call)).start()
            time.sleep(0.1)
            answers += [seconds(lambda: other.call("ping")), seconds(lambda: other.call("status"))]
            cancels.append(seconds(client.cancel) + seconds(thread.join))
    return [
        (name, f"median {median(times) * 1e3:.1f} ms", f"worst {max(times) * 1e3:.1f} ms", target)
        for name, times, target in (
            ("ping or status during a million steps", answers, "at once"),
            ("cancel of a million steps", cancels, "at most 100 ms"),
        )
    ]


def start_up(host: Host) -> Row:
    ours, bare = [], []
    for _ in range(5):
        host.call("sim_down")
        ours.append(seconds(lambda: (host.call("sim_up", robot="franka"), host.call("sim_step", n=1))))
        bare.append(seconds(lambda: subprocess.run([sys.executable, "-c", "import mujoco"], check=True)))
    return (
        "warm sim_up to first step, Panda",
        f"importing MuJoCo {median(bare):.2f} s",
        f"{median(ours):.2f} s",
        "about 2 s",
    )


def film(host: Host) -> list[Row]:
    daemon = psutil.Process(host.call("sim_status")["pid"])
    idle = daemon.memory_info().rss
    host.call("sim_reset")
    renderer = host.call("sim_screenshot")["renderer"]
    host.call("sim_frame_robot", margin=1.4)
    host.call("sim_record_start", every=4, caption="Franka Panda")
    peak = daemon.memory_info().rss
    for pose in ("ready", "home") * 4:
        host.call("sim_set_pose", name=pose)
        host.call("sim_step", n=120)
        peak = max(peak, daemon.memory_info().rss)
    clip = host.call("sim_record_stop")
    peak = max(peak, daemon.memory_info().rss)
    details = f"{clip['frames']} frames of 640x480, {clip['seconds']:g} s"
    return [
        (
            f"memory while filming ({renderer})",
            f"{idle / 1e6:.0f} MB before any picture",
            f"{peak / 1e6:.0f} MB",
            "under 400 MB",
        ),
        (f"GIF of a moving Panda ({renderer})", details, f"{clip['bytes'] / 1e6:.2f} MB", "under 1.2 MB"),
    ]


def measure(folder: Path) -> Iterator[Row]:
    host, auto = (Host(Settings(folder, folder / "simd.sock", renderer=each)) for each in ("raster", "auto"))
    try:
        host.call("sim_up", robot="franka")
        yield start_up(host)
        with Client(host.settings.socket) as client:
            yield from (ping(client, folder), step_rate(client), *responsiveness(host, client))
        yield from film(host)
        host.call("sim_down")
        auto.call("sim_up", robot="franka")
        yield from film(auto)
    finally:
        host.call("sim_down")
