"""The record of calls."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import BIN, call, mcp_session

from dex_isaac_mcp.errors import WorkbenchError
from dex_isaac_mcp.host.activity import ActivityLog, picture_path
from dex_isaac_mcp.settings import Settings


def test_each_client_is_named_with_its_verdict_picture_or_error(new_sim, tmp_path):
    from mcp.types import Implementation

    sim = new_sim(home=tmp_path)
    sim.up(robot="arm")
    subprocess.run([BIN / "dex-isaac", "sim", "step", "7"], env=sim.env, check=True, capture_output=True)
    agent = Implementation(name="some-agent", version="1")
    tuning = mcp_session(sim, lambda client: call(client, "sim_autotune", joints=["yaw"]), client_info=agent)
    error = sim.refusal("set_pose", name="none")

    refused, tuned, stepped, started = ActivityLog(sim.host.settings).calls()
    assert [each["client"] for each in (started, stepped, tuned)] == ["Python", "CLI", "some-agent (MCP)"]
    assert (stepped["tool"], stepped["args"], stepped["ok"]) == ("sim_step", {"n": "7"}, True)
    assert (tuned["text"], tuned["page"]) == (tuning["verdict"], "/robot")
    assert picture_path(sim.host.settings, tuned).read_bytes() == (tmp_path / tuning["plot"]).read_bytes()
    assert (refused["ok"], refused["text"]) == (False, str(error))


def test_a_call_that_is_interrupted_has_ended(sim):
    def press_ctrl_c(progress):
        raise KeyboardInterrupt

    sim.example("arm")
    with pytest.raises(KeyboardInterrupt):
        sim.host.request("sim_step", {"n": 10**7}, on_progress=press_ctrl_c)
    last = next(ActivityLog(sim.host.settings).calls())
    assert (last["tool"], last["ok"], "interrupted" in last["text"]) == ("sim_step", False, True)


def test_secrets_are_not_recorded_and_a_home_that_cannot_be_written_fails_no_call(new_sim, tmp_path):
    sim = new_sim(home=tmp_path / "a")
    with pytest.raises(WorkbenchError):
        sim.host.call(
            "robot_list", usd="https://me:hunter2@a.invalid/a.usd", key="hunter2", kwargs={"api_key": "hunter2"}
        )
    with pytest.raises(WorkbenchError):
        sim.host.call("robot_list", extra_args=["--wandb_api_key=hunter2", "--token", "hunter2", "monkey=kept"])
    assert "monkey=kept" in (tmp_path / "a/.cache/activity/calls.jsonl").read_text()
    assert "hunter2" not in (tmp_path / "a/.cache/activity/calls.jsonl").read_text()
    (tmp_path / "file").touch()
    assert new_sim(home=tmp_path / "file").host.call("robot_list")["robots"]


def test_processes_that_record_at_once_lose_no_call_and_the_record_stays_bounded(tmp_path):
    script = """if True:
        import sys
        from pathlib import Path
        from dex_isaac_mcp.host.activity import ActivityLog
        from dex_isaac_mcp.settings import Settings
        log = ActivityLog(Settings(Path(sys.argv[1]), Path("s")))
        for number in range(750):
            log.succeed(log.begin("Python", "sim_step", {"n": number}), {"verdict": "v" * 1000}, None)
    """

    def record_in(processes):
        with ThreadPoolExecutor(processes) as pool:
            list(
                pool.map(
                    lambda _: subprocess.run([sys.executable, "-c", script, tmp_path], check=True), range(processes)
                )
            )

    log = ActivityLog(Settings(tmp_path, tmp_path / "s"))
    record_in(3)  # About 3 MB, so one new file is begun.
    assert [each["ok"] for each in log.calls()] == [True] * 2250
    record_in(4)
    assert sum(path.stat().st_size for path in log.folder.iterdir()) < 4.3e6

    with (log.folder / "calls.jsonl").open("a") as file:
        file.write('not JSON\n{"version": 2, "id": "a", "time": 1, "tool": "later"}\n{"version": 1, "id"')
    assert next(log.calls())["args"] == {"n": "749"}
