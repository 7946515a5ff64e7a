"""What a job finds inside an Apptainer image.

Apptainer cannot start in CI's sandbox. The stand-in passes the host's environment in, as Apptainer does.
"""

import json
import os
import subprocess
import sys

import pytest

from dex_isaac_mcp.runners import supervisor
from dex_isaac_mcp.settings import Settings
from dex_isaac_mcp.train.host.trainers.job_environment import JobEnvironment

APPTAINER = '#!/bin/sh\nwhile [ "${1%.sif}" = "$1" ]; do shift; done\nshift\nexec "$@"\n'


@pytest.fixture
def inside(tmp_path):
    """The environment of a job's Python, given that of the host."""
    (tmp_path / "apptainer").write_text(APPTAINER)
    (tmp_path / "apptainer").chmod(0o755)
    (tmp_path / "python3").symlink_to(sys.executable)

    def run(**host):
        host |= {"ISAAC_MCP_HOME": str(tmp_path), "ISAAC_MCP_SLURM_IMAGE": str(tmp_path / "lab.sif")}
        command = [supervisor.PYTHON, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
        job = JobEnvironment(Settings.from_env(host), "slurm").job(tmp_path, command)
        env = {"PATH": f"{tmp_path}:{os.defpath}", **host, **job.env}
        return json.loads(subprocess.run(job.command, env=env, capture_output=True, check=True).stdout)

    return run


def test_nothing_of_the_hosts_python_gets_in(inside):
    host = {"VIRTUAL_ENV": "/a", "CONDA_PREFIX": "/b", "PYTHONHOME": "/c", "PYTHONPATH": "/d"}
    env = inside(**host, WANDB_MODE="offline")
    assert (set(host) & set(env), env["PYTHONNOUSERSITE"], env["WANDB_MODE"]) == (set(), "1", "offline")
    assert inside(**host, ISAAC_MCP_TRAIN_PATH="/mine")["PYTHONPATH"] == "/mine"


@pytest.mark.parametrize("host", [{}, {"TERM": "dumb"}, {"TERM": "xterm-of-the-future"}])
def test_the_terminal_is_one_that_isaac_labs_script_can_set_tabs_on(inside, host):
    assert subprocess.run(["tabs", "4"], env=inside(**host), capture_output=True).returncode == 0


def test_a_temporary_folder_that_is_not_mounted_is_replaced_by_a_private_one(inside):
    folder = inside(TMPDIR="/not/mounted")["TMPDIR"]
    assert os.stat(folder).st_mode & 0o777 == 0o700  # noqa: PTH116
    os.rmdir(folder)  # noqa: PTH106


def test_a_script_of_the_users_own_gets_a_private_temporary_folder_too(trainer, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    trainer.finished("a", "import tempfile; print('in', tempfile.gettempdir())")
    assert f"\nin {tmp_path}/dex-isaac-{os.getuid()}\n" in trainer.text("a")
