"""Searches on a user's own scripts, with real processes and Optuna's own journal."""

import json
import subprocess
from pathlib import Path

import pytest
from loop_support import open_study
from support import BIN, call, eventually, mcp_session

slow = pytest.mark.slow
SKILL = {"agent.skill": {"low": 0, "high": 1}}
DRIVER = ".experiments/*search*/driver"


def test_a_bad_space_is_refused_before_anything_starts(project):
    for space, words in [
        ({"max_iteration": {"choices": [1]}}, "Did you mean 'max_iterations'"),
        ({"seed": {"choices": [1, 2]}}, "`seeds`"),
        ({"runner": {"choices": ["local"]}}, "cannot be searched"),
        ({"agent.a": {"low": 1, "high": 1}}, "is empty"),
        ({"agent.a": {"low": -1, "high": -10}}, "for negative values too"),
        ({"agent.a": {"low": 0.2, "high": 0.8, "integer": True}}, "is empty"),
        ({"agent.a": {"low": 0, "high": 1, "log": True}}, "includes 0"),
        ({"agent.a": {"low": -1, "high": 1, "log": True}}, "includes 0"),
        ({"agent.a": {"low": 1}}, "both `low` and `high`"),
        ({"agent.a": {"choices": []}}, "has no choices"),
        ({"agent.a": {"choices": [1, 1]}}, "same choice twice"),
        ({"agent.a": {"choices": [1], "low": 0}}, "both `choices` and"),
        ({"agent.a": {"lo": 0, "high": 1}}, "Did you mean 'low'"),
        *(({"agent.a": text}, "cannot be read as a range") for text in ("log:1", "1e-5...1e-2", "[1,2]", "1:2", "1-2")),
        ({"num_envs": {"choices": [4, "many"]}}, "whole number"),
    ]:
        assert words in project.refusal("search", space)
    assert "needs `choices` for every key" in project.refusal("search", SKILL, sampler="grid")
    assert "has no search" in project.refusal("search")
    assert "trials cannot be given without `space`" in project.refusal("search", trials=3)
    project.goal(criteria=["return >= 5"])
    assert "cannot be judged by return" in project.refusal("search", {"reward.near.weight": "0..1"})
    assert (project.run_names(), (project.folder / "searches").exists()) == ([], False)


@slow
def test_a_grid_keeps_to_the_guards_records_failures_and_confirms_its_winner_on_new_seeds(project):
    cheat, lucky = "policy.update(skill=1, posture=0)", "policy['skill'] = 0.95 if seed > 1000 else 0.9"
    choices = [cheat, lucky, "1 / 0", "log([float('nan')])", "pass"]
    result = project.search({"agent.do": {"choices": choices}}, parallel=2, wait=170)
    assert (result["state"], result["trials"]) == ("done", {"evaluated": 3, "failed": 2})
    assert (result["best"]["settings"], result["best"]["scores"]["success_rate >= 0.8"]) == ({"agent.do": lucky}, 0.95)
    study = open_study(project)
    assert sorted(json.loads(trial.params["agent.do"]) for trial in study.trials) == sorted(choices)
    assert study.best_trial.number == result["best"]["number"]

    status = project.status()
    assert (result["winner"], result["experiment"], status["met"], status["next"]) == (True, "g-002", True, "conclude")
    assert (status["last"]["verdict"], status["last"]["scores"][0]["by_seed"]) == ("validated", [0.9] * 3)
    runs = project.run_names()
    assert project.search({"agent.do": {"choices": choices}}, parallel=2)["id"] == status["searches"][0]["id"]
    assert project.run_names() == runs


@slow
def test_a_best_trial_that_was_only_lucky_is_no_winner_against_a_baseline_of_todays_code(project):
    project.tried()
    project.set_bonus(0.5)  # What this gains is not the search's doing.
    result = project.search({"agent.do": {"choices": ["policy['skill'] += 0.3 * (seed > 1000)"]}}, wait=170)
    assert (result["best"]["passes"], result["winner"], project.status()["met"]) == (True, False, False)
    assert (result["state"], result["why"].startswith("There is no winner")) == ("done", True)
    assert [each["parent"] for each in project.status()["experiments"]] == [None, "g-001", "g-002"]

    (journal := project.folder / "searches/001/journal.jsonl").write_text('{"user_attr"\n' + journal.read_text())
    assert ("is damaged" in project.status()["searches"][0]["warnings"][-1], project.report()["met"]) == (True, False)


@slow
def test_a_search_outlives_its_server_a_kill_and_a_restart(project):
    project.goal(seeds=1)
    project.hold("full")
    arguments = {"goal": "g", "space": SKILL, "trials": 5, "parallel": 2}
    assert mcp_session(project.trainer, lambda client: call(client, "exp_search", **arguments))["next"] == "wait"
    eventually(lambda: len(list(project.trainer.logs.glob("runs/*/begun.json"))) == 2, 60)
    project.kill(DRIVER)
    project.kill("runs/*-t1")  # As a restart of the machine would.
    eventually(lambda: project.status()["next"] == "retry")
    with (project.folder / "searches/001/journal.jsonl").open("a") as journal:
        journal.write('{"op_code":8,"user_attr":{"tri')
    assert project.status()["searches"][0]["trials"] == {"running": 2}
    drawn = [trial.params for trial in open_study(project).trials]

    project.search()
    eventually(lambda: len(project.run_names()) == 3, 60)
    stopped = project.search(stop=True)
    assert (stopped["state"], project.search(wait=5)["state"]) == ("stopped", "stopped")
    assert not any(run["running"] for run in project.trainer.list()["runs"])
    project.release("full")
    project.set_bonus(0.0001)
    project.search(id="G-search-1")
    result = project.search(wait=170)
    trials = open_study(project).trials
    assert (result["trials"], [trial.params for trial in trials[:2]]) == ({"evaluated": 5}, drawn)
    assert len({trial.params["agent.skill"] for trial in trials}) == 5
    finished = [
        run for run in project.trainer.list()["runs"] if "search" in run["run_name"] and run["state"] == "succeeded"
    ]
    assert (len(finished), "The code was edited" in result["warnings"][-1]) == (5, True)


@slow
def test_poor_trials_are_stopped_by_the_goals_metric_and_the_page_shows_what_mattered(project, page):
    # The reward is highest where the skill is lowest. A trial that is not stopped ends after 1.5 s.
    curve = "log([-policy['skill']] * 91), log([policy['skill']] * 31, 'Metrics/success_rate'), time.sleep(1.5)"
    project.goal(seeds=1, settings={"agent.do": f"{curve}, log([policy['skill']] * 91, 'Metrics/success_rate')"})
    space = SKILL | {"reward.noise.weight": {"low": -100, "high": -0.01, "log": True}}
    result = project.search(space, trials=14, sampler="random", parallel=2, wait=170)
    trials = open_study(project).trials
    skills = {
        state: [each.params["agent.skill"] for each in trials if each.state.name == state]
        for state in ("COMPLETE", "PRUNED")
    }
    assert result["trials"]["stopped_early"] == len(skills["PRUNED"]) >= 4
    assert max(skills["COMPLETE"]) > max(skills["PRUNED"])
    assert result["importances"]["agent.skill"] > 0.6

    page.goto(Path(project.report()["path"]).as_uri())
    section = page.locator("#g-search-1")
    assert section.locator(".importances td").first.inner_text() == "agent.skill"
    assert section.locator("svg").first.locator("circle").count() == len(skills["COMPLETE"])
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


@slow
def test_budgets_in_time_and_until_the_goal_is_passed_from_the_command_line(project):
    project.goal(seeds=1, settings={"agent.do": "time.sleep(0.5)"})
    words = ["exp", "search", "g", "--space", "agent.skill=0.9..1", "num_envs=2,4", "--until-met", "--wait", "100"]
    done = subprocess.run([BIN / "dex-isaac", *words], env=project.trainer.env, capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert (result["state"], result["winner"], result["space"]["num_envs"]) == ("done", True, "one of 2, 4")
    assert result["trials"]["evaluated"] <= 4
    timed = project.search({"agent.skill": "0..0.1"}, seconds=1, parallel=1, wait=100)
    assert (timed["state"], timed["trials"]["evaluated"] <= 2, timed["winner"]) == ("done", True, False)
    inert = project.search({"agent.inert": "1"}, wait=100)
    assert (inert["best"]["passes"], inert["winner"], project.status()["best"]) == (True, False, result["experiment"])


@slow
def test_a_search_in_which_everything_fails_pauses_and_the_user_can_stop_any(project):
    project.goal(criteria=["sucess >= 0.8"])
    result = project.search({"agent.skill": "1"}, wait=100)
    assert (result["state"], "Did you mean 'success'" in result["how"]) == ("interrupted", True)
    project.goal(criteria=["success >= 0.8"], settings={"agent.do": "raise KeyError('no such setting')"})
    result = project.search(SKILL, parallel=1, wait=100)
    assert (result["state"], result["trials"], "no such setting" in result["why"]) == (
        "interrupted",
        {"failed": 8},
        True,
    )
    project.hold("full")
    project.search()
    eventually(lambda: len(project.run_names()) == 10, 60)
    project.note("stop")
    assert project.status()["searches"][1]["state"] == "stopped"
    assert "has been stopped" in project.refusal("search")
