"""A real MCP client against the installed server, over stdio."""

import asyncio
import base64
import contextlib
import io
import json
import re
import sys

import jsonschema
import numpy as np
import pytest
from mcp import MCPError
from PIL import Image
from support import ROOT, call, eventually, mcp_session, real_robot, require

from dex_isaac_mcp import tool_index
from dex_isaac_mcp.config.paths import has_robot_data
from dex_isaac_mcp.core.schema.json_schema import input_schema
from dex_isaac_mcp.errors import NotFoundError
from dex_isaac_mcp.frontends.mcp.instructions import instructions, tools_named_in
from dex_isaac_mcp.frontends.mcp.prompts import PROMPTS, offered_prompts, render_prompt
from dex_isaac_mcp.frontends.mcp.server import OPEN_WORLD
from dex_isaac_mcp.toolsets import enabled_tools

CONTRACT = {
    "status": "",
    "up": "robot usd gui ground timeout extra_args engine runner",
    "down": "",
    "reload": "robot usd pos_iters self_collisions gui ground engine runner",
    "reset": "keep_objects settle",
    "inspect_joints": "usd",
    "get_joint_state": "",
    "get_stats": "",
    "set_targets": "unit joints positions",
    "list_poses": "",
    "set_pose": "name amount from_current",
    "step": "n",
    "play": "playing",
    "wave": "n",
    "range_test": "steps target reset",
    "set_params": "stiffness damping effort velocity",
    "set_coupling": "ratios",
    "sweep": "param values steps test",
    "spawn_object": "name shape pos size radius height mass static kinematic color friction rot usd scale",
    "list_objects": "",
    "remove_object": "name",
    "set_camera": "eye target",
    "screenshot": "",
    "frame_robot": "direction margin width height raise_frac",
    "set_capture_camera": "eye target",
    "set_backdrop": "color size",
    "capture": "width height",
    "record_start": "every width height caption",
    "record_caption": "text",
    "record_stop": "name fps hold_last",
}


async def screenshot(client):
    image = (await client.call_tool("sim_screenshot")).content[0]
    assert (image.type, image.mime_type) == ("image", "image/png")
    return np.array(Image.open(io.BytesIO(base64.b64decode(image.data))))


def test_every_tool_of_the_contract_is_offered_described_and_bounded(sim):
    module = (sys.executable, "-m", "dex_isaac_mcp")
    tools = {
        tool.name: tool for tool in mcp_session(sim, lambda client: client.list_tools(), module, mode="legacy").tools
    }
    for name, arguments in CONTRACT.items():
        assert set(arguments.split()) <= set(tools[f"sim_{name}"].input_schema["properties"])
    established = "task num_envs max_iterations checkpoint seed run_name extra_args device engine runner"
    assert set(established.split()) <= set(tools["train_start"].input_schema["properties"])
    assert {"robot", "usd"} <= set(tools["robot_check"].input_schema["properties"])
    assert sum(name.startswith("train_") for name in tools) == 13
    for tool in tools.values():
        for schema in (tool.input_schema, tool.output_schema):
            jsonschema.Draft202012Validator.check_schema(schema)
        assert tool.description
        assert tool.output_schema["required"]
        assert None not in (tool.annotations.read_only_hint, tool.annotations.destructive_hint)
        for argument in tool.input_schema["properties"].values():
            assert argument["description"]
            assert argument["type"] not in ("number", "integer") or {"minimum", "maximum"} <= set(argument)
    assert tools["sim_status"].annotations.read_only_hint
    assert tools["sim_down"].annotations.destructive_hint
    assert len(tools) <= 100

    sections = (ROOT / "docs" / "reference" / "tools.md").read_text("utf-8").split("\n## `")[1:]
    in_reference = {text.split("`")[0]: re.findall(r"`(\w+)` \|[^|]+\| required \|", text) for text in sections}
    assert in_reference == {name: tool.input_schema.get("required", []) for name, tool in tools.items()}


@pytest.mark.slow
def test_an_agent_poses_and_sees_real_robots_and_the_daemon_outlives_the_server(new_sim):
    require(has_robot_data(), "the 'robots' extra")
    sim = new_sim()

    async def script(client):
        assert (await call(client, "sim_status"))["up"] is False
        assert (await call(client, "sim_up"))["robot"] == "franka"
        before = await screenshot(client)
        await call(client, "sim_set_pose", name="ready")
        await call(client, "sim_step", n=240)
        assert not np.array_equal(await screenshot(client), before)
        ready = [0, -np.pi / 4, 0, -3 * np.pi / 4, 0, np.pi / 2, np.pi / 4, 0.04, 0.04]  # Franka's own ready pose
        assert (await call(client, "sim_get_joint_state"))["pos"] == pytest.approx(ready, abs=0.01)

        await call(client, "sim_reload", robot="examples/robots/allegro_hand.json")
        targets = await call(client, "sim_set_pose", name="point")
        await call(client, "sim_step", n=240)
        assert (await call(client, "sim_get_joint_state"))["driven_unit"] == pytest.approx(targets["unit"], abs=0.1)

    mcp_session(sim, script)
    assert sim.status()["robot"] == "allegro_hand"


@pytest.mark.slow
def test_the_leap_hand_has_all_its_colliders(sim):
    path = real_robot("usd_leap_hand/usd/leap_hand_right.usd")

    async def script(client):
        status = await call(client, "sim_reload", robot=str(path), ground=True)
        assert (status["num_joints"], status["num_colliders"]) == (16, 71)
        await call(client, "sim_set_targets", joints={"a_(1|5|9)": 0.5})
        await call(client, "sim_step", n=240)
        assert (await call(client, "sim_get_joint_state"))["driven_unit"][0] == pytest.approx(0.5, abs=0.02)
        assert ((await screenshot(client)).max(axis=2) < 90).mean() > 0.03  # The hand is black.

    mcp_session(sim, script)


@pytest.mark.slow
def test_status_logs_and_the_ledger_are_resources(project):
    project.trainer.start("T", run_name="a", seed=1, extra_args=["agent.do=print('said é')"])
    project.trainer.wait("a")
    project.propose(hypothesis="It lacks grit.")

    async def script(client):
        uris = [each.uri for each in (await client.list_resources()).resources]
        assert len((await client.list_resource_templates()).resource_templates) == 2
        with pytest.raises(MCPError, match="outside the logs folder"):
            await client.read_resource("dex-isaac://runs/..%2F..%2Fb/log")
        return {uri.partition("://")[2]: (await client.read_resource(uri)).contents[0].text for uri in uris}

    texts = mcp_session(project.trainer, script)
    assert (json.loads(texts["status"])["up"], json.loads(texts["runs"])["runs"][0]["run_name"]) == (False, "a")
    assert ("said é" in texts["runs/a/log"], "It lacks grit." in texts["goals/g/ledger"]) == (True, True)


@pytest.mark.slow
def test_errors_progress_and_cancelling(sim):
    sim.example("arm")

    async def script(client):
        result = await client.call_tool("sim_step", {"steps": 5})
        assert result.is_error
        assert "unknown argument" in json.loads(result.content[0].text)["error"]
        assert (await call(client, "sim_step"))["steps"] == 60

        reports = asyncio.Queue()

        async def on_progress(done, total, message):
            reports.put_nowait((done, total))

        long_call = asyncio.create_task(client.call_tool("sim_step", {"n": 10**7}, progress_callback=on_progress))
        first, second = await reports.get(), await reports.get()
        assert first[0] < second[0] < second[1] == 10**7
        assert (await call(client, "sim_status"))["busy"] == "step"
        long_call.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await long_call
        await asyncio.to_thread(eventually, lambda: "busy" not in sim.status())
        assert (await call(client, "sim_step"))["steps"] < 10**7

    mcp_session(sim, script)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "not_found"), [("legacy", -32002), ("auto", -32602)])
def test_what_does_not_exist_gets_the_code_of_the_protocols_version(sim, mode, not_found):
    async def script(client):
        with pytest.raises(MCPError, match="Did you mean 'sim_step'") as tool:
            await client.call_tool("sim_stp", {})
        with pytest.raises(MCPError, match="turned off by ISAAC_MCP_TOOLS") as turned_off:
            await client.call_tool("env_make", {})
        with pytest.raises(MCPError) as resource:
            await client.read_resource("dex-isaac://nothing")
        with pytest.raises(MCPError) as run:
            await client.read_resource("dex-isaac://runs/nothing/log")
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert [tools[name].annotations.open_world_hint for name in ("sim_up", "sim_step")] == [True, False]
        assert tools["train_wait"].input_schema["properties"]["timeout"]["default"] == 45
        assert ("train_wait" in client.instructions, "live_set" in client.instructions) == (True, False)
        return [each.value.code for each in (tool, turned_off, resource, run)]

    codes = mcp_session(sim, script, env={"ISAAC_MCP_TOOLS": "sim,train"}, mode=mode)
    assert codes == [-32602, -32602, not_found, not_found]


@pytest.mark.parametrize("group", tool_index.GROUPS)
def test_the_instructions_name_only_tools_that_are_offered(group):
    named = set(re.findall(rf"\b(?:{'|'.join(tool_index.GROUPS)})_\w+", instructions([group])))
    assert named
    assert named <= {each.spec.tool for each in tool_index.tools([group])}


def test_no_prompt_names_a_tool_that_is_off():
    for selection in ("sim", "exp", "tune", "learn", *(f"-{tool}" for tool in tool_index.TOOLS)):
        enabled = enabled_tools([selection])
        for name, prompt in offered_prompts(enabled).items():
            text = render_prompt(name, {next(iter(prompt.arguments)): "x"}, enabled)
            descriptions = [prompt.description, *(argument.description for argument in prompt.arguments.values())]
            assert set(prompt.required_tools) <= tools_named_in(" ".join([text, *descriptions])) <= set(enabled)
            numbers = re.findall(r"^(\d+)\. ", text, re.MULTILINE)
            assert list(map(int, numbers)) == list(range(1, len(numbers) + 1))


def test_with_every_tool_on_a_prompt_is_whole():
    assert offered_prompts(tool_index.TOOLS) == PROMPTS
    for prompt in PROMPTS.values():
        text = prompt.procedure.render(tool_index.TOOLS)
        assert all(passage in text for part in prompt.procedure for paragraph in part for passage in paragraph)


def test_a_prompt_whose_tools_are_off_is_not_offered_and_says_why():
    enabled = enabled_tools(["learn"])
    assert list(offered_prompts(enabled)) == ["improve_policy"]
    with pytest.raises(NotFoundError, match="ISAAC_MCP_TOOLS turns off: sim_autotune"):
        render_prompt("tune_robot", {}, enabled)


def test_every_tool_that_takes_a_model_is_open_to_the_world():
    takes_a_url = {each.spec.tool for each in tool_index.tools() if "usd" in input_schema(each)["properties"]}
    assert {"sim_up", "robot_check"} <= takes_a_url <= OPEN_WORLD <= {each.spec.tool for each in tool_index.tools()}
