"""Several daemons in one home, and several clients of one daemon."""

import json
import subprocess
from pathlib import Path

import pytest
from support import BIN, RawClient

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host


def test_named_daemons_have_their_own_robots_and_files(new_sim, tmp_path):
    sim = new_sim(home=tmp_path)
    sim.up(robot="arm")
    try:
        assert sim.up(sim="left", robot="gripper")["sim"] == "left"
        sim.step(sim="left", n=7)
        assert (sim.status()["steps"], sim.status(sim="left")["steps"]) == (0, 7)
        for name in (None, "left", "absent"):
            listed = [(each["sim"], each["robot"]) for each in sim.status(sim=name)["daemons"]]
            assert listed == [(None, "arm"), ("left", "gripper")]
        default, named = (Path(sim.trace(sim=name, seconds=0.1, plot=False)["path"]) for name in (None, "left"))
        assert (default, named) == (
            tmp_path / ".cache/traces/trace.csv",
            tmp_path / ".cache/sims/left/traces/trace.csv",
        )
        assert ("pos_yaw" in default.read_text(), "pos_left_drive" in named.read_text()) == (True, True)
        assert "gripper" in sim.host.call("robot_check", sim="left")["usd"]
        stepped = subprocess.run([BIN / "dex-isaac", "sim", "step", "3", "--sim", "left"], env=sim.env, stdout=-1)
        assert json.loads(stepped.stdout)["steps"] == 10
    finally:
        assert sim.down(sim="left")["stopped"]
    assert [each["sim"] for each in sim.status()["daemons"]] == [None]
    assert "no simulator named 'left' is running" in sim.refusal("step", sim="left").message


@pytest.mark.parametrize("name", ["../up", "a/b", "", ".", "x" * 33, 5])
def test_a_name_cannot_leave_its_folder(new_sim, name):
    sim = new_sim()
    assert sim.refusal("up", sim=name).code in ("bad_argument", "limit")
    assert list(sim.folder.iterdir()) == []


def test_a_client_is_told_once_that_another_has_reloaded(sim):
    sim.example("arm")
    other = Host(sim.host.settings)
    other.call("sim_step", n=1)
    sim.example("gripper")
    with pytest.raises(WorkbenchError, match=r"another client has reloaded.*gripper") as caught:
        other.call("sim_step", n=5)
    assert (caught.value.code, sim.status()["steps"]) == ("reloaded", 0)
    assert other.call("sim_step", n=5)["steps"] == 5
    sim.example("gripper")
    with pytest.raises(WorkbenchError, match="Nothing was reloaded"):
        other.call("sim_reload")

    other.call("sim_reload", robot="arm")
    assert other.call("sim_step", n=1)["steps"] == 1
    assert "Another client has reloaded" in sim.status()["note"]
    assert ("note" in sim.status(), sim.step(n=1)["steps"]) == (False, 2)


def test_a_connection_is_told_too(sim):
    sim.example("arm")
    client = RawClient(sim.socket)
    client.send(1, "step", n=1)
    assert client.reply(1)["ok"]
    sim.example("gripper")
    for number in (2, 3):
        client.send(number, "step", n=4)
    assert (client.reply(2)["code"], client.reply(3)["result"]["steps"]) == ("reloaded", 4)
    sim.example("arm")
    client.send(4, "load", robot="no such robot")
    client.send(5, "load")
    assert (client.reply(4)["code"], client.reply(5)["code"]) == ("not_found", "reloaded")
    sim.example("arm")
    client.send(6, "status")
    assert "Another client has reloaded" in client.reply(6)["result"]["note"]
    client.close()


def test_a_restart_by_another_client_counts_as_a_reload(new_sim):
    sim = new_sim()
    sim.up(robot="arm")
    other = Host(sim.host.settings)
    other.call("sim_down")
    other.call("sim_up", robot="gripper")
    assert sim.refusal("step").code == "reloaded"
    assert sim.step(n=2)["steps"] == 2
