"""policy_check on planted faults, and policy_stress on what Coulomb's and Hooke's laws decide."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from policy_support import G1, GO1, GO2, SHARED, rail_policy, shared, shared_keys, sled_policy, write_policy
from support import GRAVITY, call, mcp_session, real_robot, slider_urdf

from dex_isaac_mcp.models.load import load_model
from dex_isaac_mcp.policy.joint_orders import breadth_first, usual_orders


def codes(result):
    return sorted(finding["code"] for finding in result["findings"])


def test_the_usual_orders_of_a_quadruped_include_those_of_physx_newton_and_its_sdk(tmp_path):
    model = load_model(shared(GO2).with_name("go2.xml"), tmp_path)
    physx, newton = (shared_keys(name)["joints"] for name in (GO2, "go2_isaac_lab/mjw.json"))
    sdk = [f"{leg}_{part}_joint" for leg in ("FR", "FL", "RR", "RL") for part in ("hip", "thigh", "calf")]
    anymal = [f"{leg}_{part}_joint" for part in ("hip", "thigh", "calf") for leg in ("FL", "RL", "FR", "RR")]
    orders = [order for _, order in usual_orders(model, physx)]
    assert (orders[:3], anymal in orders) == ([physx, newton, sdk], True)
    assert (
        breadth_first(load_model(real_robot(G1, "policies").with_name("g1.xml"), tmp_path)) == shared_keys(G1)["joints"]
    )


def test_an_arms_wrong_sign_is_mended_and_the_given_file_is_left(policies, tmp_path):
    path = rail_policy(tmp_path, action_scale=-1)
    before = path.read_bytes()
    result = policies.check(path, path=tmp_path / "out" / "mended.json")
    assert (result["works"], codes(result), path.read_bytes()) == (False, ["sign"], before)
    assert policies.run(result["path"], seconds=2)["goal_error"] < 1e-3
    assert "already exists" in policies.refusal("check", path, path=result["path"]).message
    assert "being checked" in policies.refusal("check", path, path=path, overwrite=True).message


@pytest.mark.parametrize(
    ("keys", "found", "is_mended"),
    [
        ({"history": {"length": 3}}, ["size"], True),
        ({"joints": ["X_joint"]}, ["joint_name"], True),
        ({"weights": [[1] * 1009]}, ["size"], False),
        ({"joints": ["knee"]}, ["joint_name"], False),
        ({"bias": np.nan}, ["not_finite"], False),
        ({"weights": [[0, 0, 0]], "default_pos": 10.5, "stiffness": 0}, ["gains", "limits", "unexplained"], False),
    ],
)
def test_what_needs_no_search_is_found(policies, tmp_path, keys, found, is_mended):
    result = policies.check(rail_policy(tmp_path, **keys), search_seconds=60 if is_mended else 0)
    assert (codes(result), "path" in result, result["works"]) == (found, is_mended, False)


@pytest.mark.slow
def test_it_says_when_nothing_helps(policies, tmp_path):
    result = policies.check(rail_policy(tmp_path, weights=[[0, 0, 0]]))
    assert (codes(result), "path" in result, "singly or in pairs" in str(result)) == (["unexplained"], False, True)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHARED)
def test_a_true_json_has_no_fault(policies, name):
    result = policies.check(shared(name))
    assert (result["works"], result["findings"], "path" in result) == (True, [], False)


def with_term(keys, name, **changes):
    return {"observations": [term | changes if term["term"] == name else term for term in keys["observations"]]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault", "found"),
    [
        (GO2, lambda keys: {"joints": shared_keys("go2_isaac_lab/mjw.json")["joints"]}, ["joint_order"]),
        (G1, lambda keys: {"history": {**keys["history"], "layout": "frame"}}, ["history"]),
        (G1, lambda keys: {"history": {**keys["history"], "length": 4}}, ["size"]),
        (GO1, lambda keys: {"observations": keys["observations"][1:]}, ["size"]),
        (G1, lambda keys: with_term(keys, "base_ang_vel", frame="world"), ["frame"]),
        (GO1, lambda keys: {"action_filter": 0.1}, ["actions"]),
        (G1, lambda keys: {"dt": 0.005, **with_term(keys, "joint_vel", scale=1)}, ["rate", "scale"]),
        (
            GO1,
            lambda keys: {"joints": keys["joints"][::-1], **with_term(keys, "projected_gravity", scale=-1)},
            ["joint_order", "sign"],
        ),
    ],
)
def test_an_agent_gets_the_true_json_back(sim, tmp_path, name, fault, found):
    true = shared_keys(name)
    path = write_policy(tmp_path, **true | fault(true))
    result = mcp_session(sim, lambda client: call(client, "policy_check", policy=str(path)))
    assert codes(result) == found
    mended = json.loads(Path(result["path"]).read_text())
    for key in ("joints", "dt", "observations", "history", "stiffness", "action_scale"):
        assert mended.get(key) == true.get(key)


@pytest.mark.slow
def test_a_sled_slides_from_the_slope_of_its_friction_and_has_a_page(policies, page, tmp_path):
    """It strays once it gains 0.25 m/s in about 4.5 s, which takes only 0.005 rad more than atan(0.5)."""
    folder = tmp_path / "<b>&"
    folder.mkdir()
    result = policies.stress(sled_policy(folder), command=[0, 0, 0], disturbances=["slope", "delay"], trials=10)
    assert result["limits"] == {"slope": pytest.approx(math.atan(0.5), rel=0.07), "delay": 0.5}
    assert (result["weakest"], "No limit was found for delay" in result["verdict"]) == ("slope", True)
    page.goto(Path(result["page"]).as_uri())
    assert str(folder) in page.inner_text("body")
    assert page.locator("section").evaluate_all("rows => rows.map(row => row.id)") == ["slope", "delay"]


@pytest.mark.slow
def test_a_lift_sags_by_hookes_law_under_a_payload_and_with_a_weak_motor(policies, tmp_path):
    """It may sag by 0.05 m more than the 2 g / k that it does anyway."""
    goal = {"kind": "position", "body": "cart", "default": [0, 0, 0.5]}
    path = rail_policy(tmp_path, weights=[[0, 0, 1]], command=goal)
    (tmp_path / "rail.urdf").write_text(slider_urdf(mass=2, axis="0 0 1", limit=10))
    limits = policies.stress(path, disturbances=["payload", "motor_weakness"], trials=10)["limits"]
    sag = 2 * GRAVITY / 200
    assert limits == pytest.approx({"payload": 0.05 * 200 / GRAVITY, "motor_weakness": 0.05 / (sag + 0.05)}, rel=0.07)
    assert "cannot be tried" in policies.refusal("stress", path, disturbances=["slope"]).message


@pytest.mark.slow
def test_a_quadruped_has_a_limit_for_pushes_and_one_that_falls_anyway_is_refused(policies, tmp_path):
    (tolerance,) = policies.stress(shared(GO1), disturbances=["push"], trials=10)["tolerances"]
    assert 0.5 < tolerance["limit"] < tolerance["fails_at"] < 1.1 * tolerance["limit"]
    broken = write_policy(tmp_path, **shared_keys(GO1) | {"joints": shared_keys(GO1)["joints"][::-1]})
    assert "no disturbance at all" in policies.refusal("stress", broken).message
    assert "vx and vy are [0.0, 0.0] for [0.5, 0.0]" in policies.refusal("stress", sled_policy(tmp_path)).message
