"""PhysX against known answers, comparing engines, the report and the prompts."""

import json
import re
from pathlib import Path

import psutil
import pytest
from mcp import MCPError
from support import EXPECTED, close_to, eventually, gains_of, mcp_session, slider_urdf

from dex_isaac_mcp.runners.worker import run_worker
from dex_isaac_mcp.train.host.worker_requests import DrawPlot, PlotLine, PlotPanel

HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.mark.parametrize(
    "file", ["arm_cm_yup.usda", "gripper_mimic.urdf", "fourbar_loop.usda", "wheel_continuous.urdf"]
)
def test_physx_settles_where_the_closed_form_does(physx, file):
    expected = EXPECTED[file]["expected"]
    physx.load(file, actuator=gains_of(file))
    if "hold" in expected:
        physx.set_targets(positions=expected["hold"]["target"])
    physx.step(n=600)
    assert physx.pos() == close_to(
        expected["hold"]["settles"] if "hold" in expected else expected["sag_at_zero_target"]
    )


def test_a_joints_own_friction_and_damping_on_physx(physx):
    """4 N less 3 N of friction, against 10 N·s/m."""
    physx.load_urdf(slider_urdf(effort=4), joint_friction=3, joint_damping=10)
    physx.set_targets(unit=[1])
    physx.step(n=240)
    assert physx.get_joint_state()["vel"] == close_to([0.1])


@pytest.mark.usefixtures("physx")
def test_engines_agree_on_a_damped_joint_but_not_on_one_that_rings(sim):
    sim.load_urdf(slider_urdf(mass=2), actuator={"stiffness": 800, "damping": 1})
    sim.set_params(damping=90)
    assert sim.compare()["agree"]
    sim.set_params(damping=8)
    result = sim.compare()
    overshoots = next(each["values"] for each in result["disagreements"] if each["figure"] == "overshoot")
    # The damping ratio is 0.1, and backward Euler adds 0.083.
    assert overshoots == pytest.approx([0.557, 0.729], abs=0.02)
    assert set(json.loads(Path(result["path"]).read_text())) == {"version", "mujoco", "physx"}
    assert "already" in str(sim.refusal("compare", engine="mujoco"))
    assert not [
        p
        for p in psutil.process_iter(["cmdline"])
        if f"{sim.host.settings.cache}/compare-" in " ".join(p.info["cmdline"] or [])
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("physx")
def test_the_other_engine_gets_the_props(sim):
    sim.load("finger_blocked.usda", self_collisions=False)
    sim.spawn_object(name="post", shape="sphere", radius=0.02, pos=[0.1, 0.1, 1], static=True, friction=0)
    result = sim.compare(test="range")
    assert result["agree"]
    assert json.loads(Path(result["path"]).read_text())["physx"]["blocked"][0]["links"] == ["distal", "post"]


@pytest.mark.slow
def test_a_daemon_that_is_left_alone_can_end_by_itself(new_sim):
    sim = new_sim()
    pid = sim.up(robot="arm", extra_args=["--leave-after", "0.3"])["pid"]
    eventually(lambda: not psutil.pid_exists(pid))
    assert not sim.status()["up"]


@pytest.mark.slow
def test_a_worker_gets_a_request_that_no_pipe_would_hold(sim, tmp_path):
    request = DrawPlot("t", [PlotPanel("p", [PlotLine("x" * 500_000, [0], [0])])], str(tmp_path / "p.png"))
    run_worker(sim.host.settings, lambda _: None, request)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_report_stands_alone_and_keeps_names_as_text(sim, page):
    sim.load("finger_blocked.usda", name=HOSTILE)
    tuning = sim.autotune(settling_time=0.2, apply=True, plot=False)
    before, requests = sim.everything(), []
    report = sim.report()
    assert sim.everything() == before
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(report["path"]).as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [Path(report["path"]).as_uri()]
    assert page.inner_text("h1") == HOSTILE
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 300)") == [True, True]
    assert "distal touches palm" in page.inner_text("#range")
    assert f"200 → {tuning['joints'][0]['stiffness']:.4g}" in page.inner_text("#tuning")


@pytest.mark.slow
def test_the_report_says_which_way_a_joint_is_blocked_and_that_it_keeps_its_gains(sim, page):
    """1 N cannot lift 2 kg, so on a rail that points down the joint arrives only at its upper limit."""
    sim.load_urdf(slider_urdf(mass=2, axis="0 0 -1", limit=0.1, effort=1), actuator={"stiffness": 400})
    page.goto(Path(sim.report()["path"]).as_uri())
    ranges, tuning = (" ".join(page.inner_text(part).split()) for part in ("#range", "#tuning"))
    assert "Moving down, it stops at 0.100, short of -0.100" in ranges
    assert "The table covers only the move up" in ranges
    assert ("400 → 400" in tuning, "keeps its gains" in tuning, "softest" in tuning) == (True, True, False)


@pytest.mark.slow
def test_prompts_name_only_tools_that_exist(sim):
    async def script(client):
        tools = {tool.name for tool in (await client.list_tools()).tools}
        prompts = (await client.list_prompts()).prompts
        assert [prompt.name for prompt in prompts] == ["bring_up_robot", "tune_robot", "improve_policy"]
        for prompt in prompts:
            text = (
                (await client.get_prompt(prompt.name, {prompt.arguments[0].name: "my {arm}.urdf"}))
                .messages[0]
                .content.text
            )
            assert '"my {arm}.urdf"' in text
            assert set(re.findall(r"\b(?:sim|robot|train|exp)_[a-z_]+", text)) <= tools
        with pytest.raises(MCPError, match="robot is missing"):
            await client.get_prompt("bring_up_robot", {})

    mcp_session(sim, script)
