"""robot_edit, and the calls with which robot_check's findings are mended."""

import json

import mujoco
import pytest
from motion_support import planar_urdf
from support import DATA

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.robot.check import check
from dex_isaac_mcp.robot.edit import edit
from dex_isaac_mcp.robot.host import CheckRequest, EditRequest
from dex_isaac_mcp.robot.tools import Check, Edit

pytestmark = pytest.mark.usefixtures("at_home")


def edited(robot, path, **args):
    return edit(EditRequest(Edit.from_json({"robot": str(robot), "path": str(path), **args})))


def checked(robot):
    return check(CheckRequest(Check(robot=str(robot))))


@pytest.fixture
def planar(tmp_path):
    (tmp_path / "planar.urdf").write_text(planar_urdf())
    return tmp_path / "planar.urdf"


@pytest.mark.parametrize("suffix", [".urdf", ".xml"])
def test_the_new_values_are_in_the_file(planar, tmp_path, suffix):
    links = {
        "upper": {"mass": 3, "collider_size": [0.4, 0.1, 0.2], "inertia": "shapes", "com": "shapes"},
        "fo.*": {"mass": 2, "com": [0.1, 0, 0], "collider_scale": 0.5},
    }
    result = edited(planar, tmp_path / f"new{suffix}", links=links, joints={"elbow": {"upper": 1, "friction": 0.2}})
    model = mujoco.MjModel.from_xml_path(result.path)
    upper, fore = model.body("upper"), model.body("fore")
    box = [3 / 12 * (a**2 + b**2) for a, b in ((0.1, 0.2), (0.4, 0.1), (0.4, 0.2))]
    assert (sorted(upper.inertia), list(upper.ipos)) == (pytest.approx(box), pytest.approx([0.2, 0, 0]))
    assert [*fore.mass, *fore.ipos, *fore.inertia] == pytest.approx([2, 0.1, 0, 0, 0.01, 0.01, 0.01])
    assert [*model.geom_size[-1], *model.geom_pos[-1]] == pytest.approx([0.075, 0.005, 0.005, 0.15, 0, 0])
    assert [*model.joint("elbow").range, *model.joint("elbow").frictionloss] == pytest.approx([-2.8, 1, 0.2])
    changes = {(change.name, change.what): (change.before, change.after) for change in result.changes}
    assert (changes["upper", "mass"], changes["elbow", "upper"]) == ((1, 3), (2.8, 1))
    assert {name for name, _ in changes} == {"upper", "fore", "elbow"}
    assert planar.read_text() == planar_urdf()


def test_an_edit_wins_over_the_robot_json_and_goes_into_usd(planar, tmp_path):
    config = {"usd": "planar.urdf", "actuator": {"effort": 7}, "joint_friction": 0.1}
    (tmp_path / "planar.json").write_text(json.dumps(config))
    args = {"links": {"fore": {"mass": 2}}, "joints": {"elbow": {"effort": 9}}}
    result = Host().call("robot_edit", robot=tmp_path / "planar.json", path=tmp_path / "new.usda", **args)
    assert {"name": "elbow", "what": "effort", "before": 7, "after": 9} in result["changes"]
    after = checked(result["path"])
    assert (after.total_mass_kg, [joint.effort for joint in after.joints]) == (pytest.approx(3), [7, 9])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"links": {"uper": {"mass": 1}}}, "Did you mean 'upper'"),
        ({"links": {"upper": {"weight": 1}}}, "weight"),
        ({"links": {"upper": {"mass": -1}}}, "mass must be from"),
        ({"links": {"upper": {"inertia": [1, 1, 5]}}}, "no real body"),
        ({"links": {"upper": {"inertia": [1, 1]}}}, "has 2 numbers"),
        ({"links": {"upper": {"collider_size": [1]}}}, "has a box"),
        ({"links": {"upper": {"mesh_scale": 2}}}, "no mesh"),
        ({"links": {"tip": {"mass": 1}}}, "no solid shape"),
        ({"links": {"tip": {"com": [0, 0, 0]}}}, "has no mass"),
        ({"joints": {"elbow": {"lower": 3}}}, "above its upper limit"),
        ({"path": "new.json"}, "not that of a model file"),
        ({"path": "planar.urdf", "overwrite": True}, "never overwritten"),
    ],
)
def test_a_bad_edit_writes_nothing(planar, tmp_path, args, words):
    with pytest.raises(WorkbenchError, match=words):
        edited(planar, tmp_path / args.get("path", "new.urdf"), **{key: args[key] for key in args if key != "path"})
    assert [file.name for file in tmp_path.iterdir()] == ["planar.urdf"]
    assert planar.read_text() == planar_urdf()


@pytest.mark.parametrize(
    ("robot", "code"),
    [
        (DATA / "arm_zero_mass.urdf", "zero_mass"),
        (DATA / "arm_limits_in_radians.usda", "limits_in_radians"),
        (DATA / "rod_weak_effort.urdf", "effort_low"),
        pytest.param("allegro_right_hand", "impossible_inertia", marks=pytest.mark.slow),
        pytest.param("panda", "inertia_too_large", marks=pytest.mark.slow),
        pytest.param("baxter", "inertia_too_small", marks=pytest.mark.slow),
        pytest.param("finger_edu", "centre_outside", marks=pytest.mark.slow),
    ],
)
def test_a_findings_call_mends_it(tmp_path, robot, code):
    (call,) = [finding.call for finding in checked(robot).findings if finding.code == code]
    assert call["tool"] == "robot_edit"
    result = edit(EditRequest(Edit.from_json(call["args"])))
    assert code in result.resolved
    assert code not in [finding.code for finding in checked(result.path).findings]
