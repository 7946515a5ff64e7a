"""A policy stays in control of a daemon's robot."""

import numpy as np
import pytest
from policy_support import GO1, linear_network, rail_policy, shared, sled_policy, summing_network
from support import GRAVITY, eventually

HERE = {"sim": "default"}


@pytest.fixture
def sled(sim, tmp_path):
    """The daemon has the bare model: fixed to the world, at a step of 1/120 s, and with gains of its own."""
    path = sled_policy(tmp_path)
    sim.reload(robot=tmp_path / "sled.xml", ground=True)
    return path


def test_it_goes_on_through_steps_pushes_props_and_payloads(sim, policies, sled):
    started = policies.run(sled, command=[0.5, 0, 0], seconds=0, **HERE)
    assert "a free base, a physics step of 0.005 s, another armature" in " ".join(started["warnings"])
    sim.step(n=300)
    assert sim.pos()["wave"] == pytest.approx(0.5, abs=0.01)

    policies.run(command=[-0.3, 0, 0], seconds=0, **HERE)
    sim.spawn_object(name="ball", shape="sphere", pos=[0, 3, 0.025])
    sim.set_payload(link="sled", mass=4)
    sim.apply_force(link="sled", force=[8 * GRAVITY, 0, 0], seconds=0.3)
    sim.step(n=300)
    assert sim.status()["policy"] == {"path": str(sled), "command": [-0.3, 0, 0]}
    assert sim.pos()["wave"] == pytest.approx(-0.3, abs=0.01)
    slid = 2 * (GRAVITY / 2) * 0.3**2 / 2  # It speeds up at g / 2, and slows down at g / 2.
    assert sim.get_joint_state()["root_pos"][0] == pytest.approx(slid, rel=0.1)

    assert policies.run(sled, seconds=0.2, **HERE)["command"] == [-0.3, 0, 0]
    assert sim.get_joint_state()["root_pos"][0] == pytest.approx(slid, rel=0.1)


def test_targets_are_refused_until_it_is_stopped_and_a_reset_undoes_it_all(sim, policies, sled):
    as_loaded = sim.everything()
    policies.run(sled, command=[0.5, 0, 0], seconds=1, **HERE)
    for tool, args in (("set_targets", {"positions": {"wave": 0}}), ("wave", {"n": 10})):
        assert "a policy is in control of wave" in sim.refusal(tool, **args).message
    sim.set_state(positions={"wave": -0.5})
    sim.step_response(plot=False)
    sim.step(n=300)
    assert sim.pos()["wave"] == pytest.approx(0.5, abs=0.01)

    policies.run(stop=True, **HERE)
    sim.set_targets(positions={"wave": -0.2})
    sim.step(n=300)
    assert (sim.pos()["wave"], "policy" in sim.status()) == (pytest.approx(-0.2, abs=0.01), False)
    assert policies.refusal("run", **HERE).code == "wrong_state"

    policies.run(sled, seconds=0.1, **HERE)
    sim.reset()
    assert sim.everything() == as_loaded


def test_a_snapshot_holds_the_networks_memory(sim, policies, tmp_path):
    summing_network(tmp_path / "sum.onnx")
    path = rail_policy(tmp_path, network="sum.onnx", observations=[{"term": "constant", "values": [0.01]}])
    sim.reload(robot=tmp_path / "rail.urdf", ground=False)
    sim.snapshot(name="without")
    policies.run(path, seconds=0.2, **HERE)
    sim.snapshot(name="with")
    for _ in range(2):
        sim.restore(name="with")
        sim.step(n=40)
        assert sim.get_joint_state()["driven_target"] == pytest.approx([0.01 * (10 + 10)])
    sim.restore(name="without")
    assert ("policy" in sim.status(), sim.status()["dt"]) == (False, pytest.approx(1 / 120))


@pytest.mark.parametrize("fault", ["size", "joint", "nan", "later nan", "command"])
def test_an_error_leaves_the_robot_as_it_was(sim, policies, sled, tmp_path, fault):
    sim.set_targets(positions={"wave": 0.4})
    sim.step(n=7)
    before = sim.everything()
    keys = {
        "size": {"weights": [[1, 0]]},
        "joint": {"joints": ["knee"]},
        "nan": {"weights": [[np.nan] * 6]},
        "later nan": {
            "weights": [[1e30, 1]],
            "action_scale": 0,
            "observations": [{"term": "last_action"}, {"term": "time"}],
        },
    }.get(fault, {})
    error = policies.refusal(
        "run", sled_policy(tmp_path, **keys), command=[1] * (2 if fault == "command" else 3), **HERE
    )
    assert {"size": "size", "joint": "knee", "command": "3 numbers"}.get(fault, "not finite for wave") in error.message
    assert sim.everything() == before


def test_a_new_file_or_a_fall_starts_afresh(sim, policies, sled, tmp_path):
    policies.run(sled, command=[0.5, 0, 0], seconds=0.1, **HERE)
    sim.set_state(base_pos=[1, 0, 1], base_rot=[0, 1, 0, 0])
    assert "had fallen" in policies.run(seconds=0, **HERE)["warnings"][0]
    assert sim.get_joint_state()["root_pos"] == pytest.approx([0, 0, 0.05])
    linear_network(tmp_path / "sled.onnx", [[-1, 0, 0, 0, 0, 0]])
    policies.run(sled, command=[0.5, 0, 0], seconds=1.5, **HERE)
    assert sim.pos()["wave"] == pytest.approx(-0.5, abs=0.01)
    assert "runs mujoco" in policies.refusal("run", sled, engine="physx", **HERE).message
    assert policies.refusal("run", sled, sim="other").code == "daemon_down"


def test_it_takes_the_robot_as_it_was_loaded_and_no_gains_of_the_last_policy(sim, policies, sled, tmp_path):
    own = sim.status()["params"]["stiffness"]
    sim.set_state(base_pos=[0, 0, 1])
    (tmp_path / "sled.xml").write_text("changed since the load")
    assert not policies.run(sled, seconds=0.1, **HERE)["fell"]
    policies.run(sled_policy(tmp_path, effort=0.01, prop={"name": "ball", "pos": [2, 0, 0.03]}), seconds=0.1, **HERE)
    sim.host.call("robot_check")  # It asks the daemon for its robot and props.
    policies.run(sled_policy(tmp_path, stiffness=None), seconds=0.1, **HERE)
    assert (sim.status()["params"]["stiffness"], sim.status()["params"]["effort"]) == (own, None)


def test_a_quadruped_walks_as_it_does_with_no_daemon(sim, policies):
    sim.reload(robot=shared(GO1).with_name("robot.xml"), ground=True)
    here, alone = (policies.run(shared(GO1), command=[0.5, 0, 0.2], seconds=4, **where) for where in (HERE, {}))
    assert here["mean_velocity"] == pytest.approx(alone["mean_velocity"], abs=0.01)
    sim.apply_force(link="trunk", force=[0, 60, 0], seconds=0.1)
    assert policies.run(seconds=4, **HERE)["mean_velocity"] == pytest.approx([0.5, 0, 0.2], abs=0.05)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_browser_changes_the_command_and_pushes(new_sim, page, tmp_path):
    sim = new_sim()
    path = sled_policy(tmp_path, command={"ranges": [[-0.4, 0.6]]})
    page.goto(sim.up(robot=tmp_path / "sled.xml", gui=True)["view_url"])
    sliders = page.get_by_role("slider")
    eventually(lambda: sliders.count() == 1, 60)
    sim.host.call("policy_run", policy=path, seconds=0, **HERE)
    eventually(lambda: sliders.count() == 3)
    sliders.first.press("End")
    eventually(lambda: sim.pos()["wave"] == pytest.approx(0.6, abs=0.01))
    assert sim.status()["policy"]["command"] == [0.6, 0, 0]
    page.get_by_role("button", name="Push left").click()
    eventually(lambda: sim.get_joint_state()["root_pos"][1] > 1e-4)
    sim.reset()
    eventually(lambda: sliders.count() == 1)
