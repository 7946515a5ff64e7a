"""Several robots, and acting on a scene: states, forces, payloads, and velocity and effort commands."""

import json
import math

import pytest
from support import DATA, DT, GRAVITY, slider_urdf

FREE = {"stiffness": 0, "damping": 0}


def write_rail(sim, name, config=None, **urdf):
    (sim.folder / f"{name}.urdf").write_text(slider_urdf(**urdf))
    (path := sim.folder / f"{name}.json").write_text(json.dumps({"usd": f"{name}.urdf", **(config or {})}))
    return path


def velocities(sim):
    state = sim.get_joint_state()
    return dict(zip(state["names"], state["vel"], strict=True))


@pytest.mark.parametrize("seconds", [0.1, 0.0123, 0.3 * DT])
def test_a_force_for_any_time_gives_its_impulse(sim, seconds):
    sim.load_urdf(slider_urdf(mass=2), actuator=FREE)
    sim.apply_force(link="cart", force=[6, 0, 0], seconds=seconds)
    assert sim.status()["steps"] == 0
    sim.step(n=5)
    sim.step(n=25)
    assert velocities(sim)["x"] == pytest.approx(6 * seconds / 2, rel=1e-4)


def test_a_zero_force_ends_a_push_and_a_snapshot_brings_it_back(sim):
    sim.load_urdf(slider_urdf(mass=2), actuator=FREE)
    sim.apply_force(link="cart", force=[2, 0, 0], seconds=0.5)
    sim.snapshot()
    assert sim.apply_force(link="cart")["forces"] == []
    sim.step(n=60)
    assert velocities(sim)["x"] == 0
    sim.restore()
    sim.step(n=90)
    assert velocities(sim)["x"] == pytest.approx(0.5, rel=1e-4)


def test_a_payload_sags_a_spring_until_it_is_removed_or_reset(sim):
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 1"), actuator={"stiffness": 500, "damping": 100})

    def carried_mass():
        sim.step(n=400)
        return -sim.pos()["x"] * 500 / GRAVITY

    assert sim.set_payload(link="cart", mass=5)["payloads"] == {"cart": 5}
    sim.set_payload(link="cart", mass=3)
    assert carried_mass() == pytest.approx(5, rel=1e-3)
    sim.snapshot()
    assert sim.set_payload(link="cart", mass=0)["payloads"] == {}
    assert carried_mass() == pytest.approx(2, rel=1e-3)
    sim.restore()
    assert carried_mass() == pytest.approx(5, rel=1e-3)
    sim.reset()
    assert carried_mass() == pytest.approx(2, rel=1e-3)


def test_the_robot_json_turns_the_robot_and_loads_it(sim):
    x_upwards = [math.sqrt(0.5), 0, -math.sqrt(0.5), 0]
    payloads = [{"link": "cart", "mass": 1}]
    sim.load_urdf(
        slider_urdf(mass=2), actuator={"stiffness": 500, "damping": 100}, spawn_rot=x_upwards, payloads=payloads
    )
    sim.step(n=400)
    assert sim.pos()["x"] == pytest.approx(-3 * GRAVITY / 500, rel=1e-3)


def test_velocity_and_effort_commands(sim):
    sim.load_urdf(slider_urdf(mass=2, limit=100, effort=10), actuator={"stiffness": 0, "damping": 50})
    sim.set_targets(velocities={"x": 0.5})
    sim.step(n=120)
    assert velocities(sim)["x"] == pytest.approx(0.5, rel=1e-3)
    sim.reset()
    sim.set_params(damping=0)
    for effort, applied in ((4, 4), (-400, -10)):
        before = velocities(sim)["x"]
        sim.set_targets(efforts={"x": effort})
        sim.step(n=60)
        assert velocities(sim)["x"] - before == pytest.approx(applied / 2 * 0.5, rel=1e-3)


def test_a_state_is_set_without_a_step_and_the_targets_and_mimics_follow(sim):
    sim.load("gripper_mimic.urdf", actuator={"stiffness": 1000, "damping": 10})
    leader, follower = sim.get_joint_state()["names"]
    upper = sim.get_joint_state()["driven_upper"][0]
    placed = sim.set_state(positions={leader: upper / 2})["positions"]
    assert (placed[leader], sim.status()["steps"]) == (pytest.approx(upper / 2), 0)
    sim.step(n=120)
    assert sim.pos() == pytest.approx(placed, abs=1e-3)
    assert "mimics" in sim.refusal("set_state", positions={follower: 0}).message


def test_a_thrown_prop_and_a_thrown_base_fly_on_a_parabola(sim):
    sim.load("arm_m_zup.usda", fix_root_link=False)
    sim.spawn_object(name="ball", shape="sphere")
    sim.set_state(base_pos=[0, 5, 1], lin_vel=[1, 0, 3])
    sim.set_state(name="ball", base_pos=[0, -5, 1], lin_vel=[1, 0, 3])
    sim.step(n=60)
    height = 1 + 3 * 0.5 - GRAVITY * 0.5 * (0.5 + DT) / 2
    assert sim.get_joint_state()["root_pos"] == pytest.approx([0.5, 5, height], abs=2e-3)
    assert sim.prop("ball")["pos"] == pytest.approx([0.5, -5, height], abs=2e-3)


def test_a_fixed_base_and_a_static_prop_can_be_moved_until_a_reset(sim):
    sim.load("arm_m_zup.usda")
    start = sim.get_joint_state()["root_pos"]
    sim.spawn_object(name="table", static=True)
    assert sim.set_state(name="table", base_pos=[1, 2, 3])["base_pos"] == [1, 2, 3]
    sim.set_state(base_pos=[0, 0, 2])
    sim.step()
    assert sim.get_joint_state()["root_pos"] == [0, 0, 2]
    sim.reset()
    assert sim.get_joint_state()["root_pos"] == start


def test_an_added_robot_has_its_own_names_and_the_first_keeps_its_state(sim):
    sim.example("arm")
    sim.set_params(stiffness={"yaw": 321})
    sim.set_targets(positions={"yaw": 0.5})
    sim.step(n=10)
    before = sim.pos(), velocities(sim)
    added = sim.add_robot(name="right", robot="arm", pos=[0, -2, 0])
    assert added["driven"] == [f"right/{name}" for name in before[0]]
    assert before[0].items() <= sim.pos().items()
    assert before[1].items() <= velocities(sim).items()
    assert (sim.status()["robots"], sim.status()["params"]["stiffness"]["yaw"]) == (["right"], 321)
    assert "right/ready" in sim.list_poses()["poses"]
    sim.set_pose(name="right/ready")
    sim.set_targets(positions={"right/yaw": -1})
    sim.step(n=360)
    assert (sim.pos()["yaw"], sim.pos()["right/yaw"]) == pytest.approx((0.5, -1), abs=1e-3)

    sim.snapshot()
    both = sim.everything()
    sim.remove_object(name="right")
    assert list(sim.pos()) == list(before[0])
    sim.restore()
    assert sim.everything() == both


def test_a_payload_never_replaces_a_link_of_the_model(sim):
    ballast = """<link name="cart_payload">
      <inertial><mass value="5"/><inertia ixx="1" iyy="1" izz="1"/></inertial></link>
      <joint name="bolt" type="fixed"><parent link="cart"/><child link="cart_payload"/></joint></robot>"""
    sim.load_urdf(slider_urdf(mass=2).replace("</robot>", ballast))
    for mass in (1, 0):
        sim.set_payload(link="cart", mass=mass)
        seen = sim.observe()
        assert (seen["com"]["mass"], seen["link_names"]) == (7 + mass, ["base", "cart", "cart_payload"])


def test_a_state_for_an_added_robot_is_for_its_joints_and_a_moved_base_is_exported(sim, tmp_path):
    sim.example("arm")
    sim.add_robot(name="right", robot="arm", pos=[0, -2, 0])
    sim.set_state(name="right", positions={"yaw": 0.5, "wri.*": 0.2}, base_pos=[1, 2, 0.5], base_rot=[0, 0, 0, 1])
    assert [sim.pos()[name] for name in ("yaw", "right/yaw", "right/wrist")] == [0, 0.5, 0.2]
    sim.reload(robot=sim.host.call("robot_export", added="right", path=tmp_path / "moved.json")["path"])
    base = sim.observe()["base"]
    assert [*base["pos"], *base["rot"]] == pytest.approx([1, 2, 0.5, 0, 0, 0, 1])


def test_a_snapshot_comes_back_after_its_robot_was_replaced_by_a_coupled_one(sim):
    sim.example("arm")
    sim.add_robot(name="b", robot="arm", pos=[0, -2, 0])
    sim.snapshot()
    before = sim.everything()
    sim.remove_object(name="b")
    coupled = {
        "usd": sim.status()["params"]["usd"],
        "couplings": [{"leader": "yaw", "follower": "wrist", "ratio": 0.5}],
    }
    (path := sim.folder / "coupled.json").write_text(json.dumps(coupled))
    sim.add_robot(name="b", robot=path, pos=[0, -2, 0])
    sim.restore()
    assert sim.everything() == before


def test_two_robots_collide_and_share_their_momentum(sim):
    box = '<collision><geometry><box size="0.2 0.2 0.2"/></geometry></collision></link>\n      <joint'
    sim.load_urdf(slider_urdf(mass=2, limit=10).replace("</link>\n      <joint", box), actuator=FREE)
    sim.add_robot(name="other", robot=sim.folder / "robot.json", pos=[1, 0, 0])
    sim.set_state(velocities={"x": 1})
    sim.step(n=240)
    speeds = velocities(sim)
    assert speeds["x"] + speeds["other/x"] == pytest.approx(1, rel=1e-3)
    assert speeds["other/x"] >= 0.499


def test_a_floating_robot_falls_beside_a_fixed_one(sim):
    sim.load("arm_m_zup.usda")
    (path := sim.folder / "free.json").write_text(json.dumps({"usd": str(DATA / "arm.urdf"), "fix_root_link": False}))
    assert sim.add_robot(name="free", robot=path, pos=[3, 0, 10])["floating"]
    sim.add_robot(name="lift", robot=write_rail(sim, "lift", {"actuator": {"stiffness": 500}}, axis="0 0 1"))
    sim.step(n=120)
    fallen = sim.set_state(name="free", ang_vel=[0, 0, 0])["base_pos"][2]
    assert fallen == pytest.approx(10 - GRAVITY * (1 + DT) / 2, abs=1e-3)
    assert sim.pos()["lift/x"] == pytest.approx(-2 * GRAVITY / 500, rel=1e-2)


@pytest.mark.parametrize(
    ("tool", "args", "text"),
    [
        ("add_robot", {"name": "box", "robot": "arm"}, "a prop is already named"),
        ("add_robot", {"name": "right", "robot": "arm"}, "a robot is already named"),
        ("add_robot", {"name": "a/b", "robot": "arm"}, "a plain name"),
        ("add_robot", {"name": "b", "robot": "arm", "rot": [0, 0, 0, 0]}, "not a valid quaternion"),
        ("add_robot", {"name": "b", "robot": "absent.urdf"}, "absent.urdf"),
        ("remove_object", {"name": "arm"}, "first robot cannot be removed"),
        ("set_payload", {"link": "toll", "mass": 1}, "Did you mean 'tool'"),
        ("set_payload", {"link": "tool", "mass": -1}, "mass must be from 0"),
        ("apply_force", {"link": "toll", "force": [1, 0, 0]}, "Did you mean 'tool'"),
        ("apply_force", {"link": "right/base", "force": [1, 0, 0]}, "fixed to the world"),
        ("set_state", {}, "no state is given"),
        ("set_state", {"positions": {"yaw": 0.1, "elbow": 99}}, "outside its limits"),
        ("set_state", {"positions": {"yaw": 0.1}, "base_rot": [0, 0, 0, 0]}, "not a valid quaternion"),
        ("set_state", {"positions": {"yaw": 0.1}, "lin_vel": [1, 0, 0]}, "cannot have a velocity"),
        ("set_state", {"name": "rihgt", "base_pos": [0, 0, 0]}, "Did you mean 'right'"),
        ("set_targets", {"efforts": {"yaw": 1}, "positions": {"elbow": 99}}, "outside its limits"),
    ],
)
def test_bad_input_leaves_the_scene_as_it_was(sim, tool, args, text):
    sim.example("arm")
    sim.add_robot(name="right", robot="arm", pos=[0, -2, 0])
    sim.spawn_object(name="box", pos=[2, 2, 0.025])
    before = sim.everything()
    assert text in str(sim.refusal(tool, **args))
    assert sim.everything() == before
