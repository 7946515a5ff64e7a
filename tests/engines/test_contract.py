"""The engine contract, on every engine that can run here."""

import json
import subprocess

import pytest
from support import BIN

from dex_isaac_mcp.host.contract import CHECKS, ContractRunner


@pytest.fixture(
    scope="module",
    params=[
        "mujoco",
        pytest.param("physx", marks=pytest.mark.slow),
        pytest.param("isaac", marks=[pytest.mark.slow, pytest.mark.timeout(1200)]),
    ],
)
def bench(request):
    sim = request.getfixturevalue("sim" if request.param == "mujoco" else request.param)
    sim.reload(robot="arm", self_collisions=True)
    return ContractRunner(sim.host, sim.folder, request.param)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_the_engine_keeps_the_contract(bench, check):
    check(bench)  # It raises ContractError for a wrong answer.


def selftest(new_sim, tmp_path, *words):
    env = new_sim(home=tmp_path).env
    done = subprocess.run([BIN / "dex-isaac", "selftest", *words], env=env, capture_output=True, text=True)
    summary = json.loads(done.stdout)
    return done.returncode, summary, json.loads((tmp_path / summary["report"]).read_text())


@pytest.mark.slow
def test_selftest_writes_a_report(new_sim, tmp_path):
    status, summary, report = selftest(new_sim, tmp_path)
    assert (status, summary["passed"], report["version"]) == (0, len(CHECKS), 1)
    assert [row["status"] for row in report["checks"]] == ["ok"] * len(CHECKS)
    assert report["daemon"]["engine"] == "mujoco"


@pytest.mark.slow
def test_selftest_reports_an_engine_that_does_not_start(new_sim, tmp_path):
    status, summary, report = selftest(new_sim, tmp_path, "--engine", "isaac")
    assert (status, summary["passed"], len(report["checks"])) == (1, 0, 1)
    assert "ISAAC_MCP_ACCEPT_EULA" in report["checks"][0]["error"]
