"""Paths and small tools that the tests share."""

import asyncio
import base64
import io
import json
import os
import socket
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests" / "data"
BIN = Path(sys.executable).parent
EXPECTED = json.loads((DATA / "expected.json").read_text())["files"]
GRAVITY = 9.81
DT = 1 / 120


def require(present, what):
    """A missing component skips on a user's machine, and fails in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def real_robot(relative, folder="real-robots"):
    """Other people's robots and logs are read in place, from a folder beside the checkout."""
    path = ROOT.parent / "shared" / "data" / folder / relative
    if not path.exists():
        pytest.skip(f"needs the third-party file {path}")
    return path


def close_to(expected, tolerance=None):
    return pytest.approx(expected, rel=0.02, abs=tolerance or 2e-4)


def gains_of(file):
    joints = EXPECTED[file]["expected"]["joints"]
    return {gain: {n: j[gain] for n, j in joints.items() if j["stiffness"]} for gain in ("stiffness", "damping")}


def pixels(result):
    return np.array(Image.open(io.BytesIO(base64.b64decode(result["png_base64"]))))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def slider_urdf(mass=2.0, axis="1 0 0", limit=1.0, effort=1e6, velocity=100):
    """One mass on a rail: everything about it has a closed form."""
    return f"""<robot name="rail"><link name="base"/>
      <link name="cart"><inertial><mass value="{mass}"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>
      <joint name="x" type="prismatic"><parent link="base"/><child link="cart"/><axis xyz="{axis}"/>
        <limit lower="{-limit}" upper="{limit}" effort="{effort}" velocity="{velocity}"/></joint></robot>"""


class RawClient:
    """Speaks the wire with none of the project's code."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(str(path))
        self.lines = self.socket.makefile("rb")

    def send(self, id, cmd, progress=None, **args):
        extra = {} if progress is None else {"progress": progress}
        self.socket.sendall(json.dumps({"id": id, "cmd": cmd, "args": args, **extra}).encode() + b"\n")

    def read(self):
        def refuse(token):
            raise AssertionError(f"{token} is on the wire")

        return json.loads(self.lines.readline(), parse_constant=refuse)

    def reply(self, id):
        while "ok" not in (message := self.read()) or message["id"] != id:
            pass
        return message

    def close(self):
        self.lines.close()
        self.socket.close()


def isaac_lab(name):
    """A part of what `.ci/install-isaaclab` puts in the folder DEX_TEST_ISAACLAB."""
    folder = os.environ.get("DEX_TEST_ISAACLAB")
    require(folder, "Isaac Lab: run .ci/install-isaaclab DIR, and set DEX_TEST_ISAACLAB=DIR")
    return Path(folder, name)


def mcp_session(sim, script, command=(str(BIN / "dex-isaac-mcp"),), env=None, **options):
    """Run an async function of a real MCP client, connected to the installed server over stdio."""
    from mcp import Client, StdioServerParameters

    async def run():
        server = StdioServerParameters(command=command[0], args=list(command[1:]), env={**sim.env, **(env or {})})
        async with Client(server, **options) as client:
            return await script(client)

    return asyncio.run(run())


async def call(client, tool, **args):
    result = await client.call_tool(tool, args)
    assert not result.is_error, result.content[0].text
    assert json.loads(result.content[-1].text) == result.structured_content
    return result.structured_content
