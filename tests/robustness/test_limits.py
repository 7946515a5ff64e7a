"""The daemon's stated limits: each can be reached within 2 GB of memory, and one more is refused."""

import contextlib
import json

import numpy as np
import psutil
import pytest
from PIL import Image
from support import DATA, RawClient, pixels

from dex_isaac_mcp import limits

pytestmark = pytest.mark.slow

MEMORY = 2 * 10**9


@pytest.fixture
def capped(new_sim):
    sim = new_sim()
    psutil.Process(sim.up(robot=DATA / "arm_m_zup.usda")["pid"]).rlimit(psutil.RLIMIT_DATA, (MEMORY, MEMORY))
    yield sim
    assert sim.step(n=1)["steps"]


def is_refused(sim, tool, limit, /, **args):
    return f"{limit:,}" in str(sim.refusal(tool, **args))


def fingers(count):
    parts = (
        f"""<link name="l{n}"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>
        <joint name="j{n}" type="revolute"><parent link="{f"l{n - 1}" if n % 10 else "base"}"/><child link="l{n}"/>
        <origin xyz="0.1 0 1"/><axis xyz="0 0 1"/><limit lower="-1" upper="1" effort="1000" velocity="9"/></joint>"""
        for n in range(count)
    )
    return f'<robot name="many"><link name="base"/>{"".join(parts)}</robot>'


def test_lines_clients_and_robot_jsons(capped):
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(RawClient(capped.socket))) for _ in range(limits.CLIENTS + 1)]
        assert clients.pop().read()["code"] == "limit"
        for number, client in enumerate(clients):
            line = b'{"id": %d, "cmd": "list_poses"}' % number
            client.socket.sendall(line.ljust(limits.LINE_BYTES * (number == 0)) + b"\n")
        assert [client.read()["id"] for client in clients] == list(range(limits.CLIENTS))
    config, text = capped.folder / "robot.json", json.dumps({"usd": str(DATA / "arm.urdf")})
    config.write_text(text.ljust(limits.ROBOT_JSON_BYTES))
    assert capped.reload(robot=config)["num_joints"] == 3
    config.write_text(text.ljust(limits.ROBOT_JSON_BYTES + 1))
    assert capped.refusal("reload", robot=config).code == "limit"


def test_joints_and_traces(capped):
    (model := capped.folder / "many.urdf").write_text(fingers(limits.JOINTS + 1))
    assert is_refused(capped, "reload", limits.JOINTS, robot=model)
    assert capped.load_urdf(fingers(limits.JOINTS))["num_joints"] == limits.JOINTS
    steps = limits.TRACE_VALUES // limits.JOINTS
    assert is_refused(capped, "trace", limits.TRACE_VALUES, seconds=(steps + 1) / 120)
    with np.load(capped.trace(seconds=steps / 120, name="long.npz", plot=False)["path"]) as trace:
        assert trace["joint_pos"].shape[1] == limits.JOINTS


def test_many_links_with_no_collider(capped):
    fixed = '<link name="f{0}"/><joint name="f{0}" type="fixed"><parent link="l0"/><child link="f{0}"/></joint>'
    ball = '<collision><geometry><sphere radius="0.1"/></geometry></collision>'
    model = fingers(1).replace("</inertial>", f"</inertial>{ball}")
    assert capped.load_urdf(model.replace("</robot>", "".join(map(fixed.format, range(2000))) + "</robot>"))["up"]


def test_props_snapshots_and_sweeps(capped):
    values = list(range(1, limits.SWEEP_VALUES + 2))
    assert len(capped.sweep(param="stiffness", values=values[:-1], steps=5)["results"]) == limits.SWEEP_VALUES
    assert is_refused(capped, "sweep", limits.SWEEP_VALUES, param="stiffness", values=values)
    for number in range(limits.PROPS):
        capped.spawn_object(name=f"p{number}", pos=[2 + number % 16 / 10, number // 16 / 10, 0.025])
    assert is_refused(capped, "spawn_object", limits.PROPS, name="more")
    for number in range(limits.SNAPSHOTS):
        capped.step(n=1), capped.snapshot(name=str(number))
    assert is_refused(capped, "snapshot", limits.SNAPSHOTS, name="more")
    assert [each["pos"][2] for each in capped.list_objects()["objects"]] == pytest.approx([0.025] * 256, abs=1e-3)


def test_pictures_and_recordings(capped):
    side = limits.PICTURE_PIXELS
    assert pixels(capped.capture(width=side, height=side)).shape == (side, side, 3)
    assert is_refused(capped, "capture", side, width=side + 1)
    capped.record_start(every=1, width=32, height=24)
    assert is_refused(capped, "wave", limits.RECORDING_FRAMES, n=limits.RECORDING_FRAMES + 1)
    capped.wave(n=limits.RECORDING_FRAMES)
    clip = capped.record_stop(compact=False)
    assert (clip["frames"], Image.open(clip["path"]).size) == (limits.RECORDING_FRAMES, (32, 24))
