"""The range test, sweeps, reset and divergence."""

import math

import pytest
from support import close_to, eventually, gains_of, slider_urdf

WILD = {"stiffness": 1e12, "damping": 0, "effort": 1e15, "velocity": 1e9}


def rows(result):
    return {row["joint"]: row for row in result["joints"]}


def test_a_blocked_finger_is_short_and_arrives_without_self_collision(sim):
    sim.load("finger_blocked.usda")
    result = sim.range_test()
    assert (result["arrived"], result["n"], result["worst_joint"]) == (1, 2, "curl")
    assert rows(result)["curl"]["status"] == "short"
    # With the knuckle at its upper limit, the law of cosines gives where the two 2 cm spheres touch.
    knuckle = math.radians(-20)  # Its axis points down.
    across, up = 0.1 - 0.1 * math.cos(knuckle), 0.1 - 0.1 * math.sin(knuckle)
    apart = math.hypot(across, up)
    touch = math.atan2(up, across) - math.acos((0.1**2 + apart**2 - 0.04**2) / (0.2 * apart)) - knuckle
    assert rows(result)["curl"]["final"] == close_to(touch)
    assert "distal touches palm" in result["verdict"]
    assert sim.reload(self_collisions=False)["params"]["self_collisions"] is False
    assert sim.range_test()["arrived"] == 2


def test_a_strong_drive_does_not_jump_its_obstacle(sim):
    sim.load(
        "finger_blocked.usda",
        driven_joints=["curl"],
        actuator={"stiffness": {"curl": 50, "knuckle": 1e5}, "effort": {"curl": 20, "knuckle": 1e3}},
    )
    assert sim.range_test()["worst_frac"] == close_to(0.5577)


@pytest.mark.slow
def test_a_joint_that_falls_past_its_target_has_not_arrived(sim):
    sim.load_urdf(slider_urdf(axis="0 0 -1"), init_joint_pos={"x": -1}, actuator={"effort": 0})
    assert sim.range_test(target=0.5, reset=False)["joints"][0]["status"] == "jammed"


def test_a_wave_that_outruns_the_speed_limit_says_so(sim):
    sim.load_urdf(slider_urdf(effort=1000, velocity=0.5))
    assert f"at least {math.ceil(2 * math.pi / 0.5 * 120):,} steps" in sim.sweep(param="damping", values=[1])["note"]
    assert "note" not in sim.wave(n=1600)


def test_a_filtered_pair_does_not_collide(sim):
    sim.load("finger_blocked.usda", solver={"filtered_pairs": [["distal", "palm"]]})
    assert sim.range_test()["arrived"] == 2


@pytest.mark.parametrize("start", [-1, 1])
def test_a_joint_seized_at_either_limit_is_jammed(sim, start):
    sim.load_urdf(slider_urdf(), init_joint_pos={"x": start}, actuator={"effort": 0})
    (row,) = sim.range_test()["joints"]
    assert (row["status"], row["frac"]) == ("jammed", 0)


def test_a_motor_too_weak_to_lift_its_link_is_jammed(sim):
    sim.load("rod_weak_effort.urdf", actuator=gains_of("rod_weak_effort.urdf"))
    assert sim.range_test()["joints"][0]["status"] == "jammed"


def test_a_slow_joint_is_said_to_be_still_moving(sim):
    sim.load_urdf(slider_urdf(effort=1000, velocity=0.5))
    result = sim.range_test(steps=360)
    assert result["worst_frac"] == pytest.approx(0.5 * 3 / 2, abs=2e-3)
    assert result["joints"][0]["moving"]
    assert "raise `steps`: x" in result["verdict"]


def test_range_test_targets_and_starts(sim):
    sim.load_urdf(slider_urdf(), init_joint_pos={"x": 0.5})
    for args, start, final in (({"target": 0.25}, -1, -0.5), ({"target": 0}, 1, -1), ({"reset": False}, 0.5, 1)):
        (row,) = sim.range_test(**args)["joints"]
        assert (row["start"], row["final"], row["frac"]) == pytest.approx((start, final, 1), abs=1e-3)
    assert "starts at the target" in str(sim.refusal("range_test", reset=False, target=0.75))


def test_a_joint_that_others_keep_from_its_start_is_tested_alone(sim):
    """Two carts share a rail 0.3 m apart. At their lower limits, 0.2 m inwards each, they would pass each other."""
    cart = """<link name="{0}"><inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1"/></inertial>
        <collision><geometry><sphere radius="0.04"/></geometry></collision></link>
      <joint name="{0}" type="prismatic"><parent link="base"/><child link="{0}"/><origin xyz="{1} 0 0"/>
        <axis xyz="{1} 0 0"/><limit lower="-0.2" upper="0" effort="50" velocity="1"/></joint>"""
    sim.load_urdf(f'<robot name="r"><link name="base"/>{cart.format("a", 0.15)}{cart.format("b", -0.15)}</robot>')
    result = sim.range_test()
    assert result["arrived"] == 2
    assert [row["frac_together"] for row in result["joints"]] == close_to([0.11 / 0.2] * 2)


@pytest.mark.parametrize("test", ["wave", "range"])
def test_a_sweep_repeats_exactly_and_leaves_no_trace(sim, test):
    def prepare():
        sim.example("hand")
        sim.spawn_object(name="ball", shape="sphere", pos=[0.04, 0, 0.3])
        sim.set_pose(name="fist")
        sim.step(n=17)

    prepare()
    before = sim.everything()
    result = sim.sweep(param="stiffness", values=[0.7] * 4, test=test)
    assert result["results"] == [result["results"][0]] * 4
    assert (result["results"][0]["stiffness"], result["restored_to"]) == (0.7, pytest.approx(2))
    assert sim.everything() == before
    sim.step(n=100)
    after_sweep = sim.everything()
    prepare()
    sim.step(n=100)
    assert sim.everything() == after_sweep


def test_sweeping_a_coupling_scales_the_followers_travel(sim):
    sim.example("hand")
    results = sim.sweep(param="coupling:index_dip", values=[0.3, 0.6], steps=1200)["results"]
    assert [row["coupling:index_dip"] for row in results] == [0.3, 0.6]
    low, high = (rows(row)["index_dip"]["travel"] for row in results)
    assert (low, high) == pytest.approx((0.3 * 1.5708, 0.6 * 1.5708), rel=0.03)


@pytest.mark.slow
def test_reset_gives_what_a_fresh_daemon_gives(sim, new_sim):
    fresh = new_sim()
    fresh.up(robot="hand")
    sim.example("hand")
    sim.set_params(stiffness=0.2, velocity=1)
    sim.set_coupling(ratios={"index_dip": 0.1})
    sim.spawn_object(name="cube", pos=[0.04, 0, 0.3])
    sim.set_pose(name="fist")
    sim.wave()
    sim.play()
    report = sim.reset()
    assert (report["ok"], report["finite"], report["removed"]) == (True, True, ["cube"])
    for each in (fresh, sim):
        each.step(n=240)
        each.wave()
    assert sim.everything()[1:] == fresh.everything()[1:]
    assert {**sim.status(), "pid": 0} == {**fresh.status(), "pid": 0}


def test_reset_can_keep_props_and_measures_the_sag(sim):
    sim.load("arm_m_zup.usda", ground=True)
    sim.spawn_object(name="cube", pos=[2, 0, 0.5])
    sim.step(n=240)
    cube = sim.prop("cube")
    report = sim.reset(keep_objects=True, settle=1200)
    assert (report["removed"], sim.prop("cube")) == ([], cube)
    assert report["pos_residual"] == close_to(0.060203)


def test_divergence_is_reported_until_a_reset(sim):
    sim.load_urdf(slider_urdf(limit=100), actuator=WILD)
    sim.set_targets(unit=[1])
    assert "x reached" in str(sim.refusal("step"))
    assert "diverged" in sim.status()
    assert "diverged" in sim.get_joint_state()
    for tool in ("step", "play", "wave", "range_test", "get_stats", "screenshot"):
        assert sim.refusal(tool).code == "diverged"
    assert sim.reset()["ok"]
    assert "diverged" not in sim.status()
    assert sim.step()["steps"] == 60


def test_divergence_while_playing_pauses(sim):
    sim.load_urdf(slider_urdf(limit=100), actuator=WILD)
    sim.set_targets(unit=[1])
    sim.play()
    eventually(lambda: not sim.status()["playing"])
    assert "x reached" in sim.status()["diverged"]


def test_a_row_that_diverges_spoils_no_other(sim):
    sim.load_urdf(slider_urdf(limit=1000), actuator={**WILD, "stiffness": 1})
    first, wild, last = sim.sweep(param="stiffness", values=[0.01, 1e12, 0.01], test="range")["results"]
    assert first == last
    assert set(wild) == {"stiffness", "error"}
    assert "diverged" not in sim.status()
