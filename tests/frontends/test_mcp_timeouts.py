"""Calls that last longer than an MCP client waits, with a real client. The server answers after 1 s in place of 50."""

import asyncio
import json
import os
import signal

import pytest
from mcp import MCPError
from start_support import SlowIsaac
from support import DATA, call, eventually, mcp_session
from train_support import FOREVER

from dex_isaac_mcp.sim.host.waiting import is_starting

pytestmark = pytest.mark.slow

QUICK = {"ISAAC_MCP_ANSWER_SECONDS": "1"}
START = {"usd": str(DATA / "arm.urdf"), "engine": "isaac"}


async def still_going(client, tool, **args):
    result = await client.call_tool(tool, args)
    error = json.loads(result.content[0].text)
    assert (result.is_error, error["code"]) == (True, "still_going"), error
    assert "again with the same arguments" in error["hint"]
    return error["error"]


async def to_the_end(client, tool, **args):
    while (result := await client.call_tool(tool, args)).is_error:
        assert json.loads(result.content[0].text)["code"] == "still_going", result.content[0].text
    return result


async def until(condition):
    return await asyncio.to_thread(eventually, condition, 60)


@pytest.mark.parametrize("tool", ["sim_up", "sim_reload"])
def test_a_slow_start_answers_in_time_outlives_the_clients_timeout_and_is_made_once(new_sim, tmp_path, tool):
    isaac, sim = SlowIsaac(tmp_path), new_sim()
    old = sim.up(usd=START["usd"])["pid"] if tool == "sim_reload" else None

    async def script(client):
        with pytest.raises(MCPError, match=r"(?i)timed out"):  # The client gives up, and cancels the request.
            await client.call_tool(tool, START, read_timeout_seconds=0.3)
        await until(lambda: isaac.launches)
        while "compiling shaders" not in await still_going(client, tool, **START):
            pass
        assert "starting" in (await call(client, "sim_status"))["reason"]
        isaac.let_through()
        pid = await until(lambda: sim.status().get("pid"))
        return pid, (await to_the_end(client, tool, **START)).structured_content

    pid, status = mcp_session(sim, script, env={**QUICK, "ISAAC_MCP_PYTHON": isaac.python})
    assert (status["pid"], status["already_up"], isaac.launches) == (pid, False, 1)
    assert pid != old


def test_a_new_server_joins_the_start_and_a_longer_timeout_is_waited_for(new_sim, tmp_path):
    isaac, sim = SlowIsaac(tmp_path), new_sim()
    env = {**QUICK, "ISAAC_MCP_PYTHON": isaac.python}

    async def begin(client):
        await still_going(client, "sim_up", **START)
        await until(lambda: isaac.launches)

    async def join(client):
        async def on_progress(seconds, *_):
            if seconds > 2:
                isaac.let_through()

        return await client.call_tool("sim_up", {**START, "timeout": 100}, progress_callback=on_progress)

    mcp_session(sim, begin, env=env)
    assert (mcp_session(sim, join, env=env).structured_content["already_up"], isaac.launches) == (False, 1)


def test_an_answer_that_is_outdated_is_not_given_for_a_new_call(new_sim, tmp_path):
    isaac, sim = SlowIsaac(tmp_path), new_sim()

    async def script(client):
        await still_going(client, "sim_reload", **START)
        await until(lambda: isaac.launches)
        assert await call(client, "sim_down") == {"stopped": True}
        await still_going(client, "sim_reload", **START)  # It does not get the stopped start's error.
        isaac.let_through()
        first = await until(lambda: not is_starting(sim.host.settings) and sim.status().get("pid"))
        for _ in range(3):
            await call(client, "sim_step")
        return first, (await to_the_end(client, "sim_reload", **START)).structured_content

    first, status = mcp_session(sim, script, env={**QUICK, "ISAAC_MCP_PYTHON": isaac.python})
    assert (status["pid"] != first, isaac.launches) == (True, 3)


def test_a_reload_after_a_cancelled_one_that_has_ended_reads_the_files_again(new_sim, tmp_path):
    isaac, sim = SlowIsaac(tmp_path), new_sim()

    async def script(client):
        first = asyncio.create_task(client.call_tool("sim_reload", START))
        await until(lambda: isaac.launches)
        first.cancel()
        await call(client, "sim_status")  # The cancel has arrived before this.
        isaac.let_through()
        await until(lambda: sim.status()["up"] and not is_starting(sim.host.settings))
        await asyncio.sleep(0.5)  # Its thread ends just after it has given up its turn.
        await call(client, "sim_reload", **START)

    mcp_session(sim, script, env={"ISAAC_MCP_PYTHON": isaac.python})
    assert isaac.launches == 2


def test_train_wait_answers_by_itself_and_says_its_default(trainer):
    trainer.do("a", FOREVER)

    async def script(client):
        tools = {tool.name: tool.input_schema["properties"] for tool in (await client.list_tools()).tools}
        assert [tools[f"train_{name}"]["timeout"]["default"] for name in ("wait", "eval", "play")] == [0.9] * 3
        assert "your client" in tools["exp_run"]["wait"]["description"]
        return (await to_the_end(client, "train_wait", run_name="a")).structured_content

    waited = mcp_session(trainer, script, env=QUICK)
    assert (waited["outcome"], waited["state"]) == ("timeout", "running")


def test_a_change_to_a_slow_run_is_neither_withdrawn_nor_made_twice(steered):
    run = steered().dial()
    args = {"run_name": run.name, "knobs": {"env.weights.smoothness": 0.25}, "why": "a test"}

    async def script(client):
        os.kill(run.process.pid, signal.SIGSTOP)  # As in a long rollout, it takes no request.
        try:
            await still_going(client, "live_set", **args)
            await still_going(client, "live_set", **args)
            assert len(list(run.live.glob("requests/*.json"))) == 1
        finally:
            os.kill(run.process.pid, signal.SIGCONT)
        await until(lambda: run.story("set") and not list(run.live.glob("replies/*.json")))
        await to_the_end(client, "live_status", run_name=run.name)
        return await to_the_end(client, "live_set", **args)

    result = mcp_session(run.trainer, script, env=QUICK)
    assert "This answers the earlier call" in result.content[0].text
    assert (run.value("env.weights.smoothness"), len(run.story("set", "withdrawn"))) == (0.25, 1)
