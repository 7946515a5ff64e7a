"""Files that are no robot, and robots that are mangled at random."""

import contextlib
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from robot_support import written
from support import DATA

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.models.kinematics import joint_inertias
from dex_isaac_mcp.models.load import load_model

XACRO = '<robot name="r" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
BOMB = '<!DOCTYPE r [<!ENTITY a "aaaaaaaaaa"><!ENTITY b "&a;&a;&a;&a;&a;&a;&a;&a;">]><{0} name="&b;"></{0}>'
TWICE = '<xacro:macro name="m" params="n"><xacro:if value="${n}"><xacro:m n="${n-1}"/><xacro:m n="${n-1}"/></xacro:if></xacro:macro>'


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        *((f"empty.{suffix}", "", "not (a )?valid") for suffix in ("urdf", "xml", "xacro", "usda", "usdc", "usdz")),
        ("cut.usdc", "PXR-USDC\0\0\0", "not a valid USD"),
        ("page.xml", "<html/>", "top element is 'html'"),
        ("scene.xml", "<mujoco/>", "has no body"),
        ("bomb.urdf", BOMB.format("robot"), "entities"),
        ("bomb.xml", BOMB.format("mujoco"), "entities"),
        ("m.xml", '<mujoco><include file="m.xml"/></mujoco>', "in a circle"),
        ("m.xml", '<mujoco><asset><model file="m.xml"/></asset></mujoco>', "in a circle"),
        ("m.xml", '<mujoco><include file="gone.xml"/></mujoco>', "gone.xml"),
        ("m.xml", '<mujoco><include file="bomb"/></mujoco>', "entities"),
        ("m.xml", '<mujoco><worldbody><body nme="a"/></worldbody></mujoco>', "nme"),
        ("m.xacro", XACRO.format('<xacro:include filename="./m.xacro"/>'), "in a circle"),
        ("m.xacro", XACRO.format('<xacro:include filename="bomb"/>'), "entities"),
        ("m.xacro", XACRO.format('<xacro:include filename="$(find gone)/a"/>'), "gone"),
        ("m.xacro", XACRO.format('<link name="$(arg x)"/>'), "xacro_args"),
        ("m.xacro", XACRO.format('<xacro:macro name="m"><xacro:m/></xacro:macro><xacro:m/>'), "recursion"),
        pytest.param("m.xacro", XACRO.format(TWICE + '<xacro:m n="40"/>'), "calls macros over", marks=pytest.mark.slow),
        ("m.usda", '#usda 1.0\n(subLayers = [@./m.usda@])\ndef "a" (references = </a>) {\n}', "no rigid body"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_refused_and_the_daemon_keeps_its_robot(sim, tmp_path, name, text, words):
    written(tmp_path / "bomb", BOMB.format("robot"))
    sim.load("rod_force_drive.usda")
    assert re.search(words, str(sim.refusal("reload", robot=written(tmp_path / name, text))))
    assert (sim.status()["driven"], sim.step(n=1)["steps"]) == (["hinge"], 1)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("file", ["arm.urdf", "gripper_mimic.urdf", "fourbar_loop.usda", "arm_degrees.xml"])
@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(chance=st.randoms(use_true_random=True))
def test_a_mangled_file_loads_or_gives_a_clear_error(tmp_path, file, chance):
    words = re.split(r"([\w.-]+)", (DATA / file).read_text())
    odd = ["", "0", "-1", "nan", "1e400", "floating", "ball", "free", "PhysicsJoint", "PhysicsSphericalJoint"]
    for _ in range(chance.choice((1, 1, 3))):
        words[chance.randrange(1, len(words), 2)] = chance.choice([*odd, chance.choice(words)])
    with contextlib.suppress(WorkbenchError):
        assert np.isfinite(
            list(joint_inertias(load_model(written(tmp_path / file, "".join(words))), {}).values())
        ).all()
