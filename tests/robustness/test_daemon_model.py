"""The daemon against a model of what it must remember, and the wire parser against any bytes."""

import contextlib
import json
import socket
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support import RawClient

from dex_isaac_mcp.daemon.connection import Connection
from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.protocol import Client, ProtocolError, frames

JOINTS = ("shoulder", "elbow", "slide")
NAMES = st.sampled_from("ab")
TRIALS = (
    ("sweep", {"param": "stiffness", "values": [5, 50], "steps": 10}),
    ("step_response", {"joints": "elbow", "seconds": 0.2, "plot": False}),
    ("stress_test", {"rounds": 1, "seconds": 0.1}),
    ("trace", {"motion": "random", "seconds": 0.1, "plot": False}),
)
REFUSED = (
    ("set_targets", {"joints": {"elbow": 0.9, "elbo": 0.1}}),
    ("set_targets", {"unit": [0.5]}),
    ("set_params", {"stiffness": 7, "damping": {"wrist": 1}}),
    ("spawn_object", {"name": "c", "shape": "usd", "usd": "/absent.usd"}),
    ("sweep", {"param": "stiffness", "values": [1, -1]}),
    ("load", {"robot": "/absent.json"}),
    ("step", {"n": 0}),
)


class Daemon(RuleBasedStateMachine):
    """A snapshot must also give back the physics exactly, and a trial or a refusal leave it untouched."""

    def __init__(self, client):
        super().__init__()
        self.call = client.call
        self.call("load")
        self.spawned = self.seen()
        self.model, self.kept = deepcopy(self.spawned), {}

    def seen(self):
        status, state = self.call("status"), self.call("get_joint_state")
        bounds = zip(state["driven_target"], state["driven_lower"], state["driven_upper"], strict=True)
        units = [round((at - low) / (high - low), 4) for at, low, high in bounds]
        stiffness = status["params"]["stiffness"]
        return {
            "steps": status["steps"],
            "targets": dict(zip(state["driven_names"], units, strict=True)),
            "stiffness": stiffness if isinstance(stiffness, dict) else dict.fromkeys(JOINTS, stiffness),
            "props": [each["name"] for each in self.call("list_objects")["objects"]],
        }

    def physics(self):
        return self.call("get_joint_state"), self.call("list_objects")

    def refuses(self, name, /, **args):
        before = self.physics()
        with pytest.raises(ProtocolError) as caught:
            self.call(name, **args)
        assert (caught.value.code != "internal", self.physics()) == (True, before)

    @invariant()
    def is_as_modelled(self):
        assert self.seen() == self.model

    @rule(n=st.integers(1, 30))
    def step(self, n):
        self.call("step", n=n)
        self.model["steps"] += n

    @rule(joint=st.sampled_from(JOINTS), unit=st.sampled_from([-1, 0, 0.25, 0.5, 1, 2]))
    def aim(self, joint, unit):
        self.call("set_targets", joints={joint: unit})
        self.model["targets"][joint] = min(max(unit, 0), 1)

    @rule(joint=st.sampled_from(JOINTS), value=st.sampled_from([20, 300]))
    def stiffen(self, joint, value):
        self.call("set_params", stiffness={joint: value})
        self.model["stiffness"][joint] = value

    @rule(name=NAMES)
    def spawn(self, name):
        if name in self.model["props"]:
            return self.refuses("spawn_object", name=name)
        self.call("spawn_object", name=name, pos=[ord(name), 0, 1])
        return self.model["props"].append(name)

    @rule(name=NAMES)
    def remove(self, name):
        if name not in self.model["props"]:
            return self.refuses("remove_object", name=name)
        self.call("remove_object", name=name)
        return self.model["props"].remove(name)

    @rule(name=NAMES)
    def snapshot(self, name):
        self.call("snapshot", name=name)
        self.kept[name] = deepcopy(self.model), self.physics()

    @precondition(lambda self: self.kept)
    @rule(name=NAMES)
    def restore(self, name):
        if name not in self.kept:
            self.refuses("restore", name=name)
            return
        self.call("restore", name=name)
        self.model, physics = deepcopy(self.kept[name])
        assert self.physics() == physics

    @rule(keep=st.booleans())
    def reset(self, keep):
        self.call("reset", keep_objects=keep, settle=2)
        self.model = {**deepcopy(self.spawned), "props": self.model["props"] * keep}

    @rule(trial=st.sampled_from(TRIALS))
    def try_out(self, trial):
        before = self.physics()
        self.call(trial[0], **trial[1])
        assert self.physics() == before

    @rule(request=st.sampled_from(REFUSED))
    def ask_wrongly(self, request):
        self.refuses(request[0], **request[1])


@pytest.mark.slow
def test_any_order_of_commands_leaves_what_the_model_says(sim):
    sim.load("arm_m_zup.usda", ground=True)
    with Client(sim.socket) as client:
        run_state_machine_as_test(lambda: Daemon(client), settings=settings(max_examples=30, stateful_step_count=30))


@st.composite
def mangled(draw):
    line = bytearray(
        b'{"id":1,"cmd":"set_targets","args":{"joints":{"elbow":0.5},"unit":[0,null,1e0]},"progress":true}'
    )
    tokens = st.sampled_from(
        [b"NaN", b"-1e999", b"[", b"{}", b'"\\ud800"', b"null", b"9" * 5000, b"\xef\xbb\xbf", b"\0"]
    )
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(line)))
        line[at : at + draw(st.integers(0, 4))] = draw(tokens | st.binary(max_size=3))
    return bytes(line)


LINES = (mangled() | st.binary()).map(lambda line: line.replace(b"\n", b" ")).filter(bytes.strip)


@given(LINES)
def test_any_line_is_read_or_refused_in_words_that_can_be_sent(line):
    try:
        request_id, message = frames.decode(line)
        frames.encode({"id": request_id})
        frames.unpack(message)
    except WorkbenchError as error:
        assert json.loads(frames.encode(error.to_json()))["hint"]


@given(st.lists(LINES, max_size=4), st.lists(st.integers(1, 200), min_size=1))
@settings(max_examples=50)
def test_lines_are_the_same_however_the_bytes_arrive(lines, sizes):
    near, far = socket.socketpair()
    with near, contextlib.closing(Connection(far, lambda: None)) as connection:
        rest, read = b"\n".join(lines), []
        for size in [*sizes, len(rest)]:
            near.sendall(rest[:size])
            rest = rest[size:]
            read += connection.read_lines()
        near.shutdown(socket.SHUT_WR)
        assert [*read, *connection.read_lines()] == lines


@pytest.mark.slow
def test_the_daemon_answers_each_mangled_line_once(sim):
    sim.load("arm_m_zup.usda")
    with contextlib.closing(RawClient(sim.socket)) as client:

        @given(LINES)
        def check(line):
            client.socket.sendall(line + b"\n")
            assert client.read().get("code") != "internal"
            client.send("next", "list_poses")
            assert client.read()["id"] == "next"

        check()
