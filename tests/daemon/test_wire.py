"""The socket protocol, with clients that misbehave."""

import contextlib
import json
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import eventually

from dex_isaac_mcp import limits
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import Client, ProtocolError, frames
from dex_isaac_mcp.tool_index import wire_commands

FOREVER = 10_000_000


def test_replies_have_the_contracts_shape(raw):
    client = raw()
    client.send(1, "ping")
    assert client.read() == {"id": 1, "ok": True, "result": "pong"}
    client.send("a", "step")
    assert client.read() == {"id": "a", "ok": True, "result": {"steps": 1, "sim_time": pytest.approx(1 / 120)}}
    client.send(2, "stpe")
    reply = client.read()
    assert (reply["id"], reply["ok"], reply["code"]) == (2, False, "bad_request")
    assert "Did you mean 'step'?" in reply["error"]
    assert reply["hint"] in reply["error"]


def test_the_socket_is_the_owners_alone(raw, sim):
    assert stat.S_IMODE(sim.socket.stat().st_mode) == 0o600


GARBAGE = {
    "text": b"hello",
    "bytes": b"\xff\xfe\x00garbage",
    "list": b"[1]",
    "no cmd": b'{"id": 1}',
    "list args": b'{"id": 1, "cmd": "step", "args": [5]}',
    "misspelt args": b'{"id": 1, "cmd": "step", "arg": {"n": 5}}',
    "nan id": b'{"id": NaN, "cmd": "ping"}',
    "nan": b'{"id": 1, "cmd": "set_targets", "args": {"unit": [NaN, 0, 0]}}',
    "huge": b'{"id": 1, "cmd": "set_targets", "args": {"unit": [1%s, 0, 0]}}' % (b"0" * 400),
    "deep": b'{"id": 1, "cmd": "step", "args": {"n": %s}}' % (b"[" * 70 + b"]" * 70),
    "very deep": b"[" * 200_000,
    "oversized": b"x" * (limits.LINE_BYTES + 200_000),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_garbage_gets_one_reply_and_harms_nobody(raw, kind):
    client, other = raw(), raw()
    client.socket.sendall(GARBAGE[kind] + b"\n")
    reply = client.read()
    assert reply["ok"] is False
    assert reply["code"] in (["limit"] if "deep" in kind or kind == "oversized" else ["bad_request", "bad_argument"])
    for number, each in enumerate((client, other), 1):
        each.send(9, "step")
        assert each.read()["result"]["steps"] == number


def test_a_half_closed_socket_gets_every_reply(raw):
    client = raw()
    client.send(1, "step", n=5000)
    client.socket.sendall(b'\r\n{"id": 2, "cmd": "step"}')
    client.socket.shutdown(socket.SHUT_WR)
    assert [json.loads(line)["result"]["steps"] for line in client.lines] == [5000, 5001]


@pytest.mark.slow
def test_a_client_that_stops_reading_blocks_nobody_and_loses_nothing(raw, sim):
    stalled, count = raw(), 30_000
    flood = b"".join(b'{"id": %d, "cmd": "status"}\n' % number for number in range(count))
    sender = threading.Thread(target=stalled.socket.sendall, args=[flood])
    sender.start()
    sender.join(1.5)  # The daemon stops reading from it when 8 MiB of replies wait.
    assert sim.step(n=10)["steps"] == 10
    assert [stalled.read()["id"] for _ in range(count)] == list(range(count))
    sender.join()


def test_ping_status_and_cancel_work_during_a_long_call(raw):
    client, other = raw(), raw()
    client.send(1, "step", progress=True, n=FOREVER)
    progress = client.read()["progress"]
    assert 0 < progress["done"] < progress["total"] == FOREVER
    for each in (client, other):
        each.send(2, "ping")
        assert each.reply(2)["result"] == "pong"
        each.send(3, "status")
        assert each.reply(3)["result"]["busy"] == "step"
    other.send(4, "cancel")
    assert "'id' is missing" in other.reply(4)["error"]
    other.socket.sendall(b'{"id": 5, "cmd": "cancel", "args": {"id": 1}}\n')
    assert other.reply(5)["result"] == {"cancelled": False}
    client.socket.sendall(b'{"id": 6, "cmd": "cancel", "args": {"id": 1}}\n')
    assert client.reply(1)["code"] == "cancelled"


def test_with_no_progress_asked_there_is_exactly_one_line(raw):
    client = raw()
    client.send(1, "step", n=10_000)
    assert client.read()["ok"]


def test_a_call_that_timed_out_in_the_queue_is_never_applied(raw, sim):
    busy = raw()
    busy.send(1, "step", progress=True, n=FOREVER)
    busy.read()
    with Client(sim.socket, timeout=0.2) as client:
        with pytest.raises(ProtocolError) as caught:
            client.call("set_params", stiffness=1)
        assert caught.value.code == "timeout"
        assert client.call("ping") == "pong"
    busy.close()
    assert sim.set_params()["params"]["stiffness"]["elbow"] == pytest.approx(50)


def test_what_a_dead_client_left_in_the_queue_never_runs(raw, sim):
    busy, dead = raw(), raw()
    busy.send(1, "step", progress=True, n=FOREVER)
    busy.read()
    dead.send(1, "set_params", stiffness=1)
    dead.close()
    for _ in range(5):
        busy.read()
    busy.close()
    assert sim.set_params()["params"]["stiffness"]["elbow"] == pytest.approx(50)


def test_gains_are_restored_when_a_client_dies_mid_sweep(raw, sim):
    before, client = sim.everything(), raw()
    client.send(1, "sweep", progress=True, param="stiffness", values=[1, 2], steps=FOREVER // 2)
    assert client.read()["progress"]["message"] == "stiffness = 1"
    assert sim.status()["params"] == before[0]["params"]
    client.close()
    eventually(lambda: "busy" not in sim.status())
    assert sim.everything() == before


def test_replies_never_cross(raw, sim):
    def work(_):
        with Client(sim.socket) as client:
            return [client.call("step")["steps"] for _ in range(100)]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(step for steps in pool.map(work, range(8)) for step in steps) == list(range(1, 801))


def test_the_client(raw, sim, monkeypatch):
    monkeypatch.setenv("ISAAC_MCP_SOCKET", str(sim.socket))
    with Client() as client:
        assert client.call("set_targets", unit=np.array([0.5, 0.25, 1]))["unit"] == [0.5, 0.25, 1]
        client.call("step", n=3)
        assert client.call("reset_stats")["steps"] == 0
        assert client.call("pause") == {"playing": False}
        for cmd, args, text in (("up", {}, "the host's command"), ("step", {"n": float("nan")}, "finite")):
            with pytest.raises(ProtocolError, match=text):
                client.call(cmd, **args)
        with pytest.raises(ProtocolError) as caught:
            client.request("step", {"n": FOREVER}, on_progress=lambda _: client.cancel())
        assert caught.value.code == "cancelled"
        assert client.call("ping") == "pong"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=6,
)


@given(st.data(), st.sampled_from(sorted(wire_commands())))
def test_any_arguments_give_a_sendable_command_or_a_clear_error(data, name):
    kind = wire_commands()[name]
    args = data.draw(st.dictionaries(st.sampled_from([*kind.__dataclass_fields__, "junk"]), JSON, max_size=3))
    with contextlib.suppress(WorkbenchError):
        command = kind.from_json(args)
        assert kind.from_json(json.loads(frames.encode(vars(command)))) == command
