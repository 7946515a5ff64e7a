"""What a daemon tells a watcher, and that being watched changes nothing."""

import base64
import threading

import numpy as np
import pytest
from support import GRAVITY, eventually

from dex_isaac_mcp.protocol.client import Client

ENGINES = ["sim", pytest.param("physx", marks=pytest.mark.slow)]


def watch(sim, command="watch_details", **args):
    with Client(sim.socket, 60) as client:
        return client.call(command, **args)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_watched_simulation_gives_the_same_numbers(request, engine):
    sim = request.getfixturevalue(engine)

    def outcome(look):
        sim.example("arm")
        sim.spawn_object(name="box", pos=[0.3, 0.02, 0.9])
        sim.set_pose(name="ready")
        for _ in range(15):
            sim.step(n=10)
            look()
        return sim.get_joint_state(), sim.list_objects(), sim.get_stats()

    assert outcome(lambda: (watch(sim), watch(sim, "watch_frame"))) == outcome(lambda: None)


@pytest.mark.parametrize("engine", ENGINES)
def test_contacts_are_those_of_the_last_step_and_unknown_once_a_body_is_placed(request, engine):
    sim = request.getfixturevalue(engine)
    sim.example("arm")
    sim.spawn_object(name="box", pos=[1, 1, 0.025], mass=2)
    assert watch(sim)["contacts"] is None
    sim.step(n=120)
    sim.step_response(joints=["yaw"], plot=False)  # A test in between puts every body back.
    (contact,) = [each for each in watch(sim)["contacts"] if "box" in each["links"]]
    assert contact["force"][2] == pytest.approx(2 * GRAVITY, rel=0.02)
    assert contact["pos"] == pytest.approx([1, 1, 0], abs=0.01)
    sim.set_state(name="box", base_pos=[1, 1, 1])
    assert watch(sim)["contacts"] is None
    sim.get_contacts()
    assert not [each for each in watch(sim)["contacts"] if "box" in each["links"]]
    assert watch(sim)["props"] == [{"name": "box", "pos": pytest.approx([1, 1, 1])}]


def test_a_watcher_is_answered_during_a_long_command_and_is_not_refused_after_a_reload(sim):
    sim.example("arm")
    cancel = threading.Event()

    def step_for_long():
        with pytest.raises(Exception, match="cancelled"):
            sim.host.request("sim_wave", {"n": 10**7}, cancel=cancel)

    with Client(sim.socket, 20) as watcher:
        (stepping := threading.Thread(target=step_for_long)).start()
        eventually(lambda: sim.status().get("busy") == "wave")
        first = watcher.call("watch_frame")
        eventually(lambda: watcher.call("watch_frame")["poses"] != first["poses"])
        assert "scenery" not in watcher.call("watch_frame", scenery_id=first["scenery_id"])
        assert sim.status()["busy"] == "wave"
        cancel.set()
        stepping.join()
        sim.example("hand")
        assert "scenery" in watcher.call("watch_frame", scenery_id=first["scenery_id"])


def test_a_prop_is_sent_with_its_size(sim):
    sim.example("arm")
    sim.spawn_object(name="box", size=[0.1, 0.2, 0.3], pos=[1, 2, 3])
    frame = watch(sim, "watch_frame")
    part = frame["scenery"]["parts"][-1]
    vertices = np.frombuffer(base64.b64decode(part["vertices"]), "<f4").reshape(-1, 3)
    assert np.ptp(vertices, axis=0) == pytest.approx([0.1, 0.2, 0.3])
    assert frame["poses"][part["body"]] == [1, 2, 3, 1, 0, 0, 0]


def test_a_range_test_no_longer_holds_once_a_prop_has_moved(sim):
    sim.example("arm")
    sim.spawn_object(name="box", pos=[1, 1, 0.025])
    sim.range_test(joints=["yaw"])
    sim.step(n=30)
    assert watch(sim)["is_range_test_current"]
    sim.set_state(name="box", base_pos=[1, 2, 0.025])
    assert not watch(sim)["is_range_test_current"]


def test_a_tuning_stays_in_force_when_another_joint_changes_and_no_longer_holds_under_a_new_payload(sim):
    sim.example("arm")
    sim.autotune(joints=["wrist"], apply=True, plot=False)
    sim.set_params(stiffness={"yaw": 77})
    assert (watch(sim)["tuning"]["applied"], watch(sim)["is_tuning_current"]) == (True, True)
    sim.set_payload(link="tool", mass=20)
    assert (watch(sim)["payloads"], watch(sim)["is_tuning_current"]) == ({"tool": 20}, False)


def test_tests_are_kept_until_the_gains_change(sim):
    sim.load("finger_blocked.usda")
    (blocked,) = sim.range_test()["blocked"]
    assert len(watch(sim, "watch_frame")["blocked"]) == len(blocked["links"]) == 2
    sim.autotune(settling_time=0.2, plot=False)
    details = watch(sim)
    assert (details["is_range_test_current"], details["is_tuning_current"]) == (True, True)
    assert not details["tuning"]["applied"]
    sim.set_params(stiffness=1.5)
    details = watch(sim)
    assert (details["is_range_test_current"], details["is_tuning_current"]) == (False, False)
    assert watch(sim, "watch_frame")["blocked"] == []
    assert {joint["stiffness"] for joint in details["joints"]} == {1.5}
