"""W&B runs: offline folders that the real package writes, and its real client against a server on loopback."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from train_support import pairs

pytestmark = pytest.mark.slow

WRITER = """
import wandb
run = wandb.init(mode="offline", settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True, disable_git=True))
for step in range(0, 3000, 2):
    loss = float("nan") if step == 10 else 1
    run.log({"Train/mean_reward": step / 4, "nested": {"loss": loss}, "note": "text"}, step)
run.log({"long": "x" * 100_000, "spread": wandb.Histogram([1, 2, 3]), "last": 5})
run.finish()
"""


@pytest.fixture(autouse=True)
def _nothing_of_the_users(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / "wandb-state"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")


def test_an_offline_run_whole_cut_and_damaged(trainer):
    (folder := trainer.logs / "project").mkdir(parents=True)
    subprocess.run([sys.executable, "-c", WRITER], cwd=folder, env={**os.environ, "WANDB_MODE": "offline"}, check=True)
    (name,) = [run["run_name"] for run in trainer.list()["runs"]]
    assert trainer.metrics(name) == {"run_name": name, "tags": ["Train/mean_reward", "last", "nested.loss"]}
    expected = [(step, step / 4) for step in range(0, 3000, 2)]
    assert pairs(trainer.metrics(name, tag="reward", max_points=5000)) == expected
    assert "'nested.loss' became NaN at step 10, and is finite again" in trainer.status(name)["reason"]

    (path,) = (trainer.logs / name).glob("*.wandb")
    whole = path.read_bytes()
    path.write_bytes(whole[:100_003])
    cut = pairs(trainer.metrics(name, tag="reward", max_points=5000))
    assert cut == expected[: len(cut)]
    assert 100 < len(cut) < 1500
    path.write_bytes(whole[:50_000] + b"spoilt" + whole[50_006:])
    damaged = trainer.metrics(name, tag="reward", max_points=5000)
    assert set(pairs(damaged)) < set(expected)
    assert (pairs(damaged)[-1], "corrupt" in damaged["warnings"][0]) == (expected[-1], True)


ROWS = [{"_step": step, "_runtime": 1, "score": "NaN" if step == 3 else step * 1.5} for step in range(5)]


class Api(BaseHTTPRequestHandler):
    """As much of W&B's GraphQL as reading one run's history takes."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])) or "{}")
        query, variables = request.get("query", ""), request.get("variables") or {}
        run = {"id": "1", "name": "abc", "state": "finished", "config": "{}", "summaryMetrics": "{}"}
        run |= {"historyKeys": {"lastStep": 4}, "parquetHistory": {"parquetUrls": [], "liveData": ROWS}}
        run |= {"history": [json.dumps(row) for row in ROWS]}
        data = {"viewer": {"id": "1", "entity": "team"}} if "viewer" in query else {}
        data |= {"project": {"run": run if "abc" in variables.values() else None}} if "project(" in query else {}
        body = json.dumps({"data": data}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def test_an_online_run(trainer, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        try:
            result = trainer.metrics("wandb:team/project/abc", tag="score")
            error = trainer.refusal("metrics", "wandb:team/project/other")
        finally:
            server.shutdown()
    assert pairs(result) == [(0, 0), (1, 1.5), (2, 3), (3, None), (4, 6)]
    assert error.code == "not_found"
