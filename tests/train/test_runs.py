"""A run's name, its record and its state, with real processes."""

import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import BIN, eventually
from train_support import FOREVER, OWN_SCRIPT, write_events

from dex_isaac_mcp.errors import CancelledError
from dex_isaac_mcp.host import Host
from dex_isaac_mcp.settings import Settings

CAUGHT = "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n"
BAR = "print('\\r 34%|###  | {}/1000 [00:10<00:20, 3.1it/s]', end='')\n"


@pytest.mark.parametrize(
    ("statements", "state", "reason"),
    [
        ("1 / 0", "failed", "traceback: `ZeroDivisionError: division by zero`."),
        (CAUGHT, "failed", "though its exit status is 0: `ZeroDivisionError"),
        (CAUGHT + "print('[12.1s] Simulation App Shutting Down\\nCleanup done')", "failed", "ZeroDivisionError"),
        (CAUGHT + "print('2026-01-01 [Warning] [omni.fabric] step 3 is stale\\n' * 80)", "failed", "ZeroDivisionError"),
        (BAR.format(340) + CAUGHT + BAR.format(340), "failed", "ZeroDivisionError"),
        (CAUGHT + BAR.format(340) + BAR.format(1000), "succeeded", "The run wrote no scalars."),
        (CAUGHT + "print('\\x1b[1m Learning iteration 7/8 \\x1b[0m')", "succeeded", "The run wrote no scalars."),
        (CAUGHT + "print('Training time: 3 seconds')", "succeeded", "The run wrote no scalars."),
        (CAUGHT + "print('epoch 2')\n" + CAUGHT, "failed", "ZeroDivisionError"),
        ("class A:\n  def __del__(self): 1 / 0\nA()", "succeeded", "The run wrote no scalars."),
        (CAUGHT + "print('Checkpoint saved successfully')", "failed", "ZeroDivisionError"),
        (CAUGHT.replace("1 / 0", "raise OSError('bad\\nstep 12: expected 4')"), "failed", "OSError: bad"),
        (CAUGHT + "[print(f'[{n}/3] reward=1') for n in range(3)]", "succeeded", "logged a traceback on the way"),
        (CAUGHT.replace("1 / 0", "__import__('re').compile('(')") + "print('Done.')", "succeeded", "went on"),
        ("print('out of memory, retrying'); {}['obs']", "failed", "traceback: `KeyError"),
        ("bytearray(10**18)", "failed", "ran out of memory"),
        ("print('torch.OutOfMemoryError: CUDA out of memory.'); sys.exit(1)", "failed", "ran out of memory"),
        ("print('retrying after out of memory'); print('done')", "succeeded", "The run wrote no scalars."),
        ("os.kill(os.getpid(), 9)", "failed", "out of memory"),
        ("os.kill(os.getpid(), 11)", "failed", "signal 11"),
        ("raise KeyboardInterrupt", "stopped", "signal from outside"),
    ],
)
def test_the_state_is_honest(trainer, statements, state, reason):
    status = trainer.finished("a", statements)
    assert status["state"] == state
    assert reason in status["reason"]


def test_a_silent_script_that_works_on_after_a_traceback_succeeds(trainer):
    saves = (
        "import time; time.sleep(1.2); open(os.environ['ISAAC_MCP_RUN_DIR'] + '/events.out.tfevents.1', 'w').close()"
    )
    assert trainer.finished("a", CAUGHT + saves)["state"] == "succeeded"


def age(folder, seconds):
    for path in Path(folder).iterdir():
        os.utime(path, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("first", "seconds", "reason", "outcome", "end"),
    [
        ("", 100, "The run has written no scalars yet.", "timeout", "stopped"),
        ("", 700, "It has stalled", "timeout", "stopped"),
        ("print('Training time: 5 seconds')\n", 100, "finished but did not exit", "hung", "stopped"),
        ("print('Training complete for stage 1\\niteration 1')\n", 100, "no scalars yet", "timeout", "stopped"),
        (CAUGHT, 100, "traceback but did not exit: `ZeroDivisionError", "hung", "failed"),
    ],
)
def test_a_run_that_has_gone_quiet(trainer, first, seconds, reason, outcome, end):
    folder = trainer.do("a", first + FOREVER)["run_dir"]
    trainer.until_it_says("a", "begun")
    age(folder, seconds)
    status = trainer.wait("a", timeout=0)
    assert (status["state"], status["outcome"], reason in status["reason"]) == ("running", outcome, True)
    assert trainer.stop("a")["state"] == end


def test_a_run_that_exits_with_0_on_a_signal_is_stopped_not_succeeded(trainer):
    for name in ("ours", "outside"):
        started = trainer.do(name, "import signal; signal.signal(15, lambda *_: sys.exit(0)); " + FOREVER)
        trainer.until_it_says(name, "begun")
    trainer.stop("ours")
    os.killpg(int(started["container"].split()[-1]), signal.SIGTERM)
    assert [(status["state"], status["exit_code"]) for status in map(trainer.wait, ("ours", "outside"))] == [
        ("stopped", 0)
    ] * 2


def test_a_stop_ends_a_child_that_ignores_term(trainer):
    child = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print('pid:', os.getpid()); time.sleep(600)"
    trainer.do("a", f"import subprocess; subprocess.run([sys.executable, '-c', {child!r}])")
    trainer.until_it_says("a", "pid:")
    process = psutil.Process(int(trainer.text("a").split()[-1]))
    trainer.stop("a")
    eventually(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def test_a_script_may_spread_its_files_over_its_run_folder(trainer):
    folder = Path(trainer.finished("a", "pass")["run_dir"])
    write_events(folder / "tb", {"Reward / Instantaneous reward (max)": [(1, -0.1)]})
    assert trainer.wait("a", above=-100)["outcome"] == "ended"  # That is no episode's reward.
    (folder / "checkpoints").mkdir()
    (folder / "checkpoints" / "step_4.pt").touch()
    status = trainer.status("a")
    assert (status["log_dir"], len(status["latest_metrics"]), status["checkpoints"][0]["step"]) == (str(folder), 1, 4)


def test_sb3_runs_side_by_side_are_apart(trainer):
    for name in ("PPO_1", "SAC_1"):
        write_events(trainer.logs / "sb" / name, {"x": [(0, 1)]})
    assert {run["run_name"] for run in trainer.list()["runs"]} == {"sb/PPO_1", "sb/SAC_1"}


def test_waiting_reports_progress_and_a_cancel_leaves_the_run(trainer):
    trainer.do("a", FOREVER)
    cancel, reports = threading.Event(), []
    with pytest.raises(CancelledError):
        Host(Settings.from_env(trainer.env)).request(
            "train_wait",
            {"run_name": "a"},
            on_progress=lambda report: (reports.append(report), cancel.set()),
            cancel=cancel,
        )
    assert (reports[0].total, trainer.status("a")["state"]) == (300, "running")


def test_a_wait_refuses_a_slip_in_a_tag_and_waits_for_one_that_may_yet_come(trainer):
    trainer.do("a", FOREVER)
    write_events(trainer.logs / "runs" / "a", {"Metrics/distance": [(1, 0.5)], "Curriculum/stage1/speed_x": [(1, 0)]})
    assert "Did you mean 'Metrics/distance'" in trainer.refusal("wait", "a", tag="Metrics/distnace", above=1).hint
    for tag in ("Eval/distance", "Curriculum/stage2/speed_x", "Curriculum/stage1/speed_y"):
        assert trainer.wait("a", tag=tag, above=1, timeout=0.2)["outcome"] == "timeout"


def test_a_never_resolves_to_big_a(trainer):
    for name in ("ppo_torch_big_a", "big_a", "1_a"):
        write_events(
            trainer.logs / ("skrl" if "ppo" in name else "rsl_rl") / "e" / f"2026-01-01_00-00-00_{name}",
            {"x": [(0, 1)]},
        )
    assert trainer.refusal("status", "a").code == "not_found"
    assert "2 run folder" in trainer.refusal("status", "big_a").message
    assert trainer.finished("a", "pass")["log_dir"] is None
    mine = write_events(trainer.logs / "skrl" / "e" / "2026-01-01_00-00-01_ppo_torch_a", {"x": [(0, 2)]}).parent
    assert trainer.status("a")["log_dir"] == str(mine)
    assert trainer.status(str(mine))["run_name"] == "a"
    assert len(trainer.list()["runs"]) == 4
    assert "taken" in trainer.refusal("start", "T", run_name="1_a").message


def test_with_no_name_argument_the_folder_that_isaac_lab_prints_is_found(trainer):
    trainer.settings |= {"RUN_NAME_ARG": "", "TRAIN_ARGS": "--x 'y z'"}
    says = "[INFO] Logging experiment in directory: /workspace/isaaclab/logs/rsl_rl/e\\nExact experiment name requested"
    trainer.finished("a", f"print('{says} from command line: 2026-01-01_00-00-07')".replace("Logging", "Log' 'ging"))
    for second in (6, 7, 8):
        write_events(trainer.logs / "rsl_rl" / "e" / f"2026-01-01_00-00-0{second}", {"x": [(0, second)]})
    assert trainer.status("a")["latest_metrics"]["x"]["value"] == 7
    assert trainer.text("a").splitlines()[0].endswith('"--x", "y z"]')


def test_the_four_layouts(trainer):
    layouts = {
        "skrl/e/2026-01-01_00-00-00_ppo_torch": (
            "",
            ["checkpoints/best_agent.pt", "checkpoints/agent_9.pt", "checkpoints/agent_10.pt"],
        ),
        "rsl_rl/e/2026-01-01_00-00-00": ("", ["model_9.pt", "model_10.pt"]),
        "rl_games/e/t": ("summaries", ["nn/e.pth", "nn/last_e_ep_9_rew_1.5.pth", "nn/last_e_ep_10_rew_-2.pth"]),
        "sb3/e/t": ("PPO_1", ["model.zip", "model_9_steps.zip", "model_10_steps.zip"]),
    }
    for name, (inner, files) in layouts.items():
        write_events(trainer.logs / name / inner, {"x": [(0, 1)]})
        for file in (*files, "exported/policy.pt", "model_vecnormalize.pkl"):
            (trainer.logs / name / file).parent.mkdir(exist_ok=True)
            (trainer.logs / name / file).write_text("abc")
    (trainer.logs / "sb3" / "loop").symlink_to(trainer.logs)
    assert {run["run_name"] for run in trainer.list()["runs"]} == set(layouts)
    for name, (_, files) in layouts.items():
        rows = trainer.checkpoints(name)["checkpoints"]
        assert [row["file"] for row in rows] == [str(trainer.logs / name / file) for file in files]
        assert [(row["step"], row["bytes"]) for row in rows[-2:]] == [(9, 3), (10, 3)]
        assert trainer.metrics(name)["tags"] == ["x"]
        assert trainer.refusal("stop", name).code == "wrong_state"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        *(
            ({"run_name": name}, "cannot be a run's name")
            for name in ("", "../x", "a/b", "-a", ".a", "a b", "a\n", "x" * 101)
        ),
        ({"checkpoint": "nowhere.pt"}, "does not exist"),
        ({"checkpoint": "x" * 4000}, "does not exist"),
        ({"fine_tune": True}, "nothing to fine-tune"),
        ({"device": "gpu"}, "index of a GPU"),
        ({"sbatch_args": ["--time=1"]}, "mean nothing to the local runner"),
        ({"runner": "compose"}, "Docker is"),
        ({"robot": "arm"}, "brings its own robot"),
        ({"profile": "rsl_rl", "runner": "local"}, "has no Isaac Lab"),
    ],
)
def test_a_bad_start_leaves_nothing(trainer, args, words):
    assert words in str(trainer.refusal("start", "T", **args))


def test_bad_settings_are_named(new_trainer):
    for settings, words in (
        ({"TRAIN_SCRIPT": "none.py"}, "none.py does not exist"),
        ({"TRAIN_ARGS": "'"}, "ISAAC_MCP_TRAIN_ARGS"),
        ({"TRAIN_WORKDIR": "/nonexistent/folder"}, "ISAAC_MCP_TRAIN_WORKDIR"),
        ({"PYTHON": "/nonexistent/python"}, "ISAAC_MCP_PYTHON"),
        ({"STALL_SECONDS": "soon"}, "ISAAC_MCP_STALL_SECONDS"),
    ):
        assert words in str(new_trainer(**{"TRAIN_SCRIPT": OWN_SCRIPT, **settings}).refusal("start", "T"))


@pytest.mark.parametrize("name", ["../..", "/etc", "a/../../b"])
def test_a_name_never_leaves_the_logs_folder(trainer, name):
    assert "outside the logs folder" in trainer.refusal("metrics", name).message


def test_the_commit_and_the_diff_of_the_scripts_repository_are_kept(new_trainer, tmp_path):
    def git(*args):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args]
        return subprocess.run(command, cwd=script.parent, check=True, capture_output=True, text=True).stdout

    (script := tmp_path / "project" / "train.py").parent.mkdir()
    script.write_text("weight = 1\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "start"]):
        git(*words)
    script.write_text("weight = 2\n")
    (script.parent / "new.py").touch()
    folder = Path(new_trainer(TRAIN_SCRIPT=script).start("T")["run_dir"])
    state = json.loads((folder / "launch.json").read_text())["git"]
    assert (state["commit"], state["untracked"]) == (git("rev-parse", "HEAD").strip(), ["new.py"])
    assert (folder / "git.diff").read_text() == git("diff")


def test_the_log_reads_as_a_terminal_shows_it(trainer):
    noisy = r"[print(n, 'x' * 99) for n in range(3000)]; os.write(1, b'\x1b[1mbold\x1b[0m\r\n1%\r2%\r100%\n\xff\n')"
    trainer.finished("a", noisy)
    assert trainer.text("a", tail=4).splitlines()[:3] == ["bold", "100%", "\ufffd"]
    assert trainer.text("a", tail=2004).startswith("1000 x")


def test_the_cli(trainer):
    def cli(*words):
        return json.loads(
            subprocess.run([BIN / "dex-isaac", "train", *words], env=trainer.env, capture_output=True).stdout
        )

    statements = json.dumps(["--do", "print('sees', os.environ['CUDA_VISIBLE_DEVICES'])"])
    assert cli("start", "T", "--run-name", "a", "--device", "1", "--extra-args", statements)["run_name"] == "a"
    eventually(lambda: "\nsees 1\n" in cli("logs", "a")["text"])
    assert cli("compare", "a", "b")["code"] == "not_found"


def test_a_curriculum_is_checked_before_the_start_and_an_own_script_is_told_to_wrap(trainer, tmp_path):
    (file := tmp_path / "stages.json").write_text('[{"name": "a", "knbos": {}}]')
    assert "Did you mean 'knobs'" in trainer.refusal("start", "T", curriculum=file).hint
    assert "no live session" in trainer.refusal("start", "T", replay="nothing").message
    assert "wrap" in trainer.start("T", curriculum="terrain", device="cpu")["warnings"][0]
