"""The loop on a user's own scripts, with real processes and a real git repository."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import yaml
from loop_support import POSTURE, SUCCESS
from scipy.stats import binomtest
from support import BIN, call, eventually, mcp_session

slow = pytest.mark.slow


def test_from_a_goal_to_its_summary(project):
    assert (project.status()["met"], project.status()["next"]) == (False, "propose")
    assert project.propose()["next"] == "run"
    baseline = project.run(1, wait=100)
    assert (baseline["verdict"], baseline["scores"][0]["value"], baseline["next"]) == ("inconclusive", 0.2, "conclude")
    assert project.conclude(1)["next"] == "propose"
    assert project.status()["distance"][0]["gap"] == 0.6

    better = project.tried({"agent.skill": 0.9}, seeds=[1, 2, 3], expect="success > 0.5")
    assert (better["verdict"], better["meets_goal"], better["scores"][0]["change"]) == ("validated", True, 0.7)
    assert better["runs"] == ["g-002-smoke", "g-002-s1", "g-002-s2", "g-002-s3"]
    assert "undeclared" not in better
    seeds = [json.loads(path.read_text().splitlines()[0])["seed"] for path in project.folder.glob("*/episodes-*")]
    assert len(set(seeds)) == len(seeds) == 9  # Each experiment's smoke run and three seeds, and a confirmation.
    assert min(seeds) >= 1_000_000
    assert project.conclude(2, "Goal met:\n<b>skill</b> was *it*.")["next"] == "summarise"
    assert project.note("summary")["next"] == "done"
    assert project.trainer.call("exp_status")["goals"] == {"g": "done"}
    assert r"Goal met: \<b>skill\</b> was \*it\*." in (project.folder / "iterations.md").read_text()
    assert "has been run" in project.refusal("run", 2)

    revised = project.goal(criteria=[{**SUCCESS, "value": 0.95}], why="The user asks for more.")
    assert revised["changed"] == ["criteria: success_rate >= 0.8 → success_rate >= 0.95"]
    status = project.status()
    assert (status["met"], status["next"], status["last"]["verdict"]) == (False, "propose", "validated")
    assert "The user asks for more." in status["goal_changes"][0]
    project.goal(criteria=[SUCCESS], episodes=200)
    assert "100 episodes, and the goal asks for 200" in project.refusal("note", "summary")
    assert "start=evaluate" in project.status()["shortfall"]
    project.goal(episodes=100, settings={"env.control_hz": 2})
    assert not project.status()["met"]
    project.goal(settings={"env.control_hz": ""})
    assert (project.status()["met"], project.status()["next"]) == (True, "summarise")

    path = project.folder / "002" / "episodes-s1.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert project.status()["met"]
    path.write_bytes(path.read_bytes().replace(b'"success": 0.0', b'"success": 1.0'))
    assert (project.status()["met"], project.status()["last"]["verdict"]) == (False, "interrupted")


def test_what_is_refused_before_a_run(project):
    assert "2 things at once: agent.skill, num_envs" in project.refusal("propose", {"agent.skill": 1, "num_envs": 2})
    assert "no proposal 'g-001'" in project.refusal("run", 1)
    for changes, words in [
        ({"seed": 1}, "`seeds`"),
        ({"max_iteration": 5}, "Did you mean 'max_iterations'"),
        ({"max_iterations": "many"}, "whole number"),
        ({"code": " "}, "names no file"),
    ]:
        assert words in project.refusal("propose", changes)
    assert "no checkpoint to fine-tune" in project.refusal("propose", start="fine_tune")
    assert "cannot be read as a criterion" in project.refusal("propose", expect="it works")
    assert "write 80% as 0.8" in project.refusal("goal", criteria=[{**SUCCESS, "value": 80}])
    assert "does not exist" in project.refusal("goal", code=str(project.code / "nowhere"))
    assert "Nothing has been run" in project.refusal("note", "summary")
    assert "cannot be a goal's name" in project.refusal("call", "exp_goal", name="../g")

    project.propose({"agent.skill": 1, "num_envs": 2}, why_several="They go together.")
    assert "They go together." in (project.folder / "iterations.md").read_text()
    assert "has these settings already" in project.refusal("propose", {"num_envs": 2}, parent="1")
    assert "has not been evaluated: it is proposed" in project.refusal("conclude", 1)
    assert "computed" in project.refusal("call", "exp_conclude", id="g-001", conclusion="a", verdict="validated")
    with (project.code / "score.py").open("a") as script:
        script.write("# easier\n")
    assert "evaluation script" in project.refusal("run", 1)
    assert project.run(1, stop=True)["verdict"] == "interrupted"
    assert project.conclude(1)["next"] == "propose"


def test_the_user_comes_first(project):
    assert project.note("blocked", "Is the robot right?")["next"] == "ask_user"
    project.note("feedback", "Yes.")
    assert project.note("feedback", "Be quick.")["next"] == "answer"
    project.note("answer")
    assert project.status()["unanswered"] == ["Be quick."]
    assert project.note("answer")["next"] == "propose"
    assert project.note("stop", "Enough.")["next"] == "stopped"
    assert "Enough." in project.refusal("propose")
    assert project.note("resume")["next"] == "propose"


@pytest.mark.parametrize(
    ("text", "words"),
    [("{", "not JSON"), ('{"version": 3, "a": 1}', "later release"), ('{"version": 1, "a": 1}', "unknown key")],
)
def test_a_damaged_record_is_named_and_not_written_over(project, text, words):
    (project.folder / "goal.json").write_text(text)
    assert all(
        words in each and "goal.json" in each
        for each in (project.refusal("status"), project.refusal("goal", episodes=5))
    )


@slow
def test_a_failed_guard_or_a_killed_run_cannot_be_called_a_goal_met(project):
    cheat = project.tried({"agent.skill": 1, "agent.posture": 0.1}, why_several="To cheat.")
    assert (cheat["scores"][0]["passes"], cheat["meets_goal"], project.status()["met"]) == (True, False, False)
    for refused in (project.refusal("conclude", 1, "The goal is met."), project.refusal("note", "summary")):
        assert "fails the guard posture > 0.5: 0.1" in refused
    project.conclude(1)

    project.hold("full")
    project.propose({"agent.posture": 1})
    project.run(2)
    project.wait_for_stage(2, "train", "g-002-s42")
    assert "it is running: train" in project.refusal("conclude", 2)
    project.kill("runs/g-002-s42")
    eventually(lambda: project.status()["next"] == "retry")
    assert (project.status()["met"], project.progress(2)["ending"]["cause"]) == (False, "infrastructure")
    assert "no evaluation of a full run" in project.refusal("conclude", 2, "Goal met.")

    project.release("full")
    assert project.run(2, wait=100)["verdict"] == "interrupted"
    project.run(2)
    again = project.run(2, wait=100)
    assert (again["verdict"], again["meets_goal"], again["runs"][1]) == ("validated", True, "g-002-s42.2")


@slow
def test_siblings_each_run_their_own_snapshot_and_what_was_not_declared_is_flagged(project):
    project.tried()
    project.hold("smoke")
    for _ in range(2):
        project.propose({"code": "rules.py"})
    project.propose({"num_envs": 2})
    assert "Make the edit first" in project.refusal("run", 2)
    for number, bonus in ((2, 0.3), (3, 0.7), (4, 0.1)):
        project.set_bonus(bonus)
        project.run(number)
    project.set_bonus("1 / 0")
    project.release("smoke")
    results = [project.run(number, wait=100) for number in (2, 3, 4)]
    assert [each["scores"][0]["value"] for each in results] == [0.5, 0.9, 0.3]
    assert [len(each.get("undeclared", ())) for each in results] == [0, 0, 2]
    assert results[2]["undeclared"] == [f"agent.skill: 0.2 → {0.2 + 0.1}", "The file rules.py"]

    subprocess.run(["git", "checkout", "-q", "."], cwd=project.code, check=True)
    subprocess.run(["git", "apply", project.folder / "003" / "code.diff"], cwd=project.code, check=True)
    assert (project.code / "rules.py").read_text() == "BONUS = 0.7\n"
    project.set_bonus(0.3)
    assert project.tried(parent="g-002", start="resume")["scores"][0]["value"] == 1


@slow
def test_three_no_gos_call_for_a_retrospective(project):
    project.tried({"agent.skill": 0.7})
    worse, guard, nan = (
        project.tried(changes)
        for changes in ({"agent.skill": 0}, {"agent.posture": 0}, {"agent.do": "log([1, 2, float('nan')])"})
    )
    assert [each["verdict"] for each in (worse, guard, nan)] == ["inconclusive", "inconclusive", "falsified"]
    assert all(each["smoke"] == "No-Go." and len(each["runs"]) == 1 for each in (worse, guard, nan))
    assert "g-002, g-003, g-004 were No-Gos" in project.refusal("propose")
    assert "no No-Go that this can overrule" in project.refusal("run", 4, despite="I hope.")
    project.note("retrospective")
    overruled = project.run(3, despite="It may right itself.", wait=100)
    assert (overruled["verdict"], "It may right itself." in overruled["smoke"]) == ("falsified", True)

    project.set_bonus("oops")
    crashed = project.tried({"code": "rules.py"})
    assert (crashed["verdict"], "NameError" in crashed["why"]) == ("interrupted", True)
    project.set_bonus(0.25)
    project.run(5)
    assert project.run(5, wait=100)["verdict"] == "validated"


@slow
def test_the_order_of_finishing_does_not_matter_and_evaluations_are_pooled(project):
    project.hold("full")
    project.propose()
    project.run(1)
    project.propose({"agent.skill": 0.7})
    project.propose({"agent.skill": 0.4})
    project.wait_for_stage(1, "train", "g-001-s42")
    (pid,) = project.trainer.logs.glob("runs/g-001-s42/pid")
    os.killpg(int(pid.read_text()), signal.SIGSTOP)
    project.release("full")
    for number in (2, 3):
        project.run(number)
    eventually(lambda: all(project.progress(number)["stage"] == "compare" for number in (2, 3)), 100)
    assert "waits for g-001" in project.refusal("conclude", 3)
    os.killpg(int(pid.read_text()), signal.SIGCONT)
    verdicts = [project.run(number, wait=100)["verdict"] for number in (2, 3)]
    assert (verdicts, project.status()["best"]) == (["validated"] * 2, "g-002")

    project.goal(episodes=200)
    again = project.tried(start="evaluate")
    assert (again["runs"][0], again["scores"][0]["value"], again["verdict"]) == ("g-002-s42", 0.7, "inconclusive")
    assert project.status()["distance"][0]["interval"] == pytest.approx(
        binomtest(630, 900).proportion_ci(method="wilson"), abs=1e-4
    )
    assert "Did you mean 'success'" in project.refusal("propose", expect="sucess > 0.5")


@slow
def test_a_retry_keeps_the_training_that_a_broken_or_stalled_evaluation_spared(project):
    script, project.trainer.settings["STALL_SECONDS"] = project.code / "score.py", 4
    sound = script.read_text()
    script.write_text(sound + "assert flags.episodes < 100\n")
    project.goal()
    assert "AssertionError" in project.tried({"agent.skill": 0.9})["why"]
    script.write_text(sound)
    project.goal(why="It was broken.")
    project.hold("evaluate")
    project.run(1)
    assert "It has stalled" in project.run(1, wait=100)["why"]
    project.release("evaluate")
    project.run(1)
    result = project.run(1, wait=100)
    assert (result["meets_goal"], result["runs"]) == (True, ["g-001-smoke", "g-001-s42", "g-001-s43", "g-001-s44"])


@slow
def test_the_report_draws_no_strangers_run_and_does_without_one_that_it_cannot_read(project):
    def page():
        return Path(project.report()["path"]).read_text()

    project.tried({"agent.do": "log([1, 2])"})
    assert 'id="curves"' in page()
    folder = project.trainer.logs / "runs" / "g-001-s42"
    record = json.loads((folder / "launch.json").read_text())
    (folder / "launch.json").write_text(json.dumps({**record, "time": record["time"] + 3600}))
    assert 'id="curves"' not in page()
    (folder / "launch.json").write_text(json.dumps(record))
    for events in folder.rglob("*tfevents*"):
        events.unlink()
    (folder / "run-x.wandb").write_bytes(bytes(100))
    assert "g-001-s42 has no curve" in page()


@slow
def test_a_slip_in_a_falsifiers_tag_is_told_before_the_full_run_ends(project):
    project.propose({"agent.do": "log([1]), kind == 'full' and time.sleep(600)"}, stop_if="Train/mean_rewrad < 5")
    project.run(1)
    project.wait_for_stage(1, "train", "g-001-s42")
    assert "Did you mean 'Train/mean_reward'" in project.run(1, stop=True)["warnings"][0]


@slow
def test_a_falsifier_stops_a_run_early_and_the_user_can_stop_any(project):
    hopeless = {"agent.do": "kind == 'full' and (log([0, 0, 0, 9, 1, 9, 3, 2, 1]), time.sleep(600))"}
    fired = project.tried(hopeless, stop_if="reward < 5 after 3")
    assert fired["verdict"] == "falsified"
    assert fired["why"] == (
        "It was stopped early, because its `stop_if` condition held: Train/mean_reward was 1 at step 8. Training "
        "failed with 3 of 3 seeds."
    )
    project.propose(hopeless, stop_if="reward < 2 after 3")
    project.run(2)
    project.wait_for_stage(2, "train", "g-002-s42")
    project.note("stop")
    assert project.status()["last"]["why"] == "The user stopped the loop."
    assert [project.trainer.status(f"g-00{number}-s42")["state"] for number in (1, 2)] == ["stopped"] * 2


@slow
def test_the_driver_can_be_killed_at_each_step_and_nothing_runs_twice(project):
    project.goal(seeds=1)
    steps = {"smoke": ("smoke", "*-smoke"), "full": ("train", "*-s42"), "evaluate": ("evaluate", "*-s42/evals/*")}
    for kind in (*steps, "confirm"):
        project.hold(kind)
    project.propose({"agent.skill": 1})
    for kind, where in (steps | {"confirm": ("confirm", "*-s42/evals/*")}).items():
        project.run(1)
        project.wait_for_stage(1, *where)
        project.kill(".experiments/*/driver")
        eventually(lambda: project.status()["next"] == "retry")
        assert (project.status()["met"], project.status()["last"]["verdict"]) == (False, "interrupted")
        project.release(kind)
    assert project.run(1, wait=100)["meets_goal"]
    assert project.run_names() == ["g-001-s42", "g-001-smoke"]
    assert len(list(project.trainer.logs.glob("runs/*/evals/eval-*"))) == 3


@slow
def test_a_run_outlives_its_server_and_a_copy_of_the_record_needs_no_logs(project, new_trainer, tmp_path):
    project.hold("full")

    async def begin(client):
        prompt = await client.get_prompt("improve_policy", {"goal": "g"})
        assert all(tool in prompt.messages[0].content.text for tool in ("exp_status", "exp_audit", "exp_conclude"))
        await call(client, "exp_goal", name="G", criteria=[SUCCESS, {**POSTURE, "share": 1}])
        proposal = {"hypothesis": "a", "prediction": "b", "changes": {"agent.skill": 0.9}}
        return await call(client, "exp_run", id=(await call(client, "exp_propose", goal="g", **proposal))["id"])

    assert mcp_session(project.trainer, begin)["next"] == "wait"
    project.release("full")
    eventually(lambda: project.status()["met"], 100)
    project.run(1, wait=100)  # The driver writes the journal and the clip after the verdict.
    shutil.copytree(project.folder, tmp_path / "clone" / "g")
    elsewhere = new_trainer(EXPERIMENTS_DIR=tmp_path / "clone", LOGS_DIR=tmp_path / "none")
    assert elsewhere.call("exp_status", goal="g")["last"] == project.status()["last"]
    shutil.rmtree(project.trainer.logs)
    project.set_bonus(0.1)
    assert "already differs from that of g-001, in rules.py" in project.propose({"code": "rules.py"})["warnings"][-1]
    project.run(2)
    assert "-BONUS = 0.0\n+BONUS = 0.1\n" in (project.folder / "002" / "code.diff").read_text()


def test_the_command_line_takes_criteria_as_text_and_installs_the_skill(project, tmp_path):
    def cli(*words):
        done = subprocess.run([BIN / "dex-isaac", *words], env=project.trainer.env, cwd=tmp_path, capture_output=True)
        return json.loads(done.stdout)

    result = cli("exp", "goal", "g", "--criteria", "distance >= 5 in 80%", json.dumps(SUCCESS), "--guards", "[]")
    assert result["goal"] == "On T: distance >= 5 in 80%, success_rate >= 0.8, over 100 episodes."
    cli("exp", "goal", "g", "--settings", "num_envs=2", '{"--lr": 0.5}')
    assert project.status()["settings"] == {"num_envs": 2, "--lr": 0.5}
    path = tmp_path / ".claude/skills/dex-isaac-loop/SKILL.md"
    assert cli("skill", "install")["path"] == str(path)
    front = yaml.safe_load(path.read_text().split("---")[1])
    assert (front["name"], 0 < len(front["description"]) <= 1024) == (path.parent.name, True)
    path.write_text("mine")
    assert ("--force" in cli("skill", "install")["hint"], path.read_text()) == (True, "mine")
