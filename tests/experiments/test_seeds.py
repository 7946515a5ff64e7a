"""Seeds as the unit of evidence, in the loop on a user's own scripts."""

import json
import shutil
from pathlib import Path

import pytest
from scipy import stats

slow = pytest.mark.slow
# The skills of the seeds from 42 on.
SCATTER = "policy['skill'] += [0, 0.08, -0.08, 0.04, -0.04, 0, 0.06, -0.06, 0, 0.02, -0.02, 0][seed - 42]"


def test_one_seed_gives_a_lead_and_its_caveat_goes_wherever_it_goes(project):
    assert "less than the goal's `seeds`" in project.refusal("goal", max_seeds=2)
    assert project.goal(seeds=1)["max_seeds"] == 1
    project.tried()
    result = project.tried({"agent.skill": 1})
    assert (result["verdict"], result["lead"], result["meets_goal"]) == ("inconclusive", "better", True)
    assert (result["policy"]["run_name"], result["policy"]["episodes"]) == ("g-002-s42", 100)
    of_verdict, of_goal = result["caveats"]
    assert ("one seed a side" in of_verdict, "Another seed was not tried" in of_goal) == (True, True)
    status, report = project.status(), project.report()
    assert (status["experiments"][1]["caveats"], status["caveats"]) == (result["caveats"], [of_goal])
    for text in ((project.folder / "iterations.md").read_text(), Path(report["path"]).read_text()):
        assert (of_verdict in text, of_goal in text) == (True, True)
    project.conclude(1)
    assert (of_goal in report["summary"], of_goal in project.conclude(2)["how"]) == (True, True)


@slow
def test_seeds_are_added_to_both_sides_while_the_verdict_is_open(project):
    project.goal(settings={"agent.do": SCATTER, "agent.skill": 0.4})
    noise = project.tried()["noise"]
    assert noise["deviation"] == pytest.approx(stats.tstd([0.4, 0.48, 0.32]))
    assert 1.5 * noise["deviation"] < noise["detectable"] < 2.2 * noise["deviation"]

    better = project.tried({"agent.skill": 0.65})
    assert (better["verdict"], len(better["runs"]), len(better["controls"])) == ("validated", 1 + 5, 2)
    skills = [0.4, 0.48, 0.32, 0.44, 0.36]
    assert better["scores"][0]["parent_by_seed"] == skills
    expected = stats.ttest_ind([skill + 0.25 for skill in skills], skills).pvalue
    assert better["scores"][0]["p_value"] == pytest.approx(expected, rel=0.05)

    # A sibling that is hardly better shares those controls, and is given up before the budget is spent.
    sibling = project.tried({"agent.skill": 0.43}, parent="1")
    assert (sibling["verdict"], sibling["controls"]) == ("inconclusive", better["controls"])
    assert len([name for name in project.run_names() if "-c4" in name]) == 2
    assert project.status()["experiments"][0]["score"] == 0.4

    repeat = project.tried(parent="1")
    assert (repeat["runs"][1:], repeat["verdict"]) == (["g-004-s45", "g-004-s46", "g-004-s47"], "inconclusive")


@slow
def test_a_lucky_evaluation_is_not_confirmed_and_the_same_weights_get_no_second_chance(project):
    project.goal(settings={"agent.do": "policy.update(skill=0.65, luck=0.35)"})
    lucky = project.tried()
    assert (lucky["scores"][0]["passes"], lucky["meets_goal"], project.status()["met"]) == (True, False, False)
    assert "100 fresh episodes did not confirm it: success_rate >= 0.8: 0.65" in project.status()["shortfall"]
    assert "did not confirm" in project.refusal("conclude", 1, "The goal is met.")

    inert = project.tried({"agent.checkpoint_every": 5})
    assert (inert["verdict"], "does nothing" in inert["why"], len(inert["runs"])) == ("inconclusive", True, 4)
    confirmed = [project.progress(number)["confirmations"][0]["seed"] for number in (1, 2)]
    assert (confirmed, project.status()["met"]) == ([42, 43], False)


@slow
def test_one_policy_can_meet_the_goal_while_its_way_of_training_is_unsure(project):
    result = project.tried({"agent.do": "policy['skill'] = 0.95 if seed == 43 else 0.3"})
    assert (result["meets_goal"], result["policy"]["run_name"], result["scores"][0]["passes"]) == (
        True,
        "g-001-s43",
        False,
    )
    assert "Only 1 of the 3" in result["caveats"][0]


@slow
def test_training_that_fails_with_some_seeds_is_not_falsified(project):
    diverged = project.tried({"agent.do": "seed == 42 and log([1, float('nan')])"})
    assert (diverged["verdict"], diverged["lead"], "1 of 3 seeds" in diverged["why"]) == ("inconclusive", "worse", True)
    slow_start = project.tried({"agent.do": "log([0, 0, 0] if seed == 42 else [9] * 3)"}, stop_if="reward < 5")
    assert (slow_start["verdict"], len(slow_start["scores"][0]["by_seed"])) == ("inconclusive", 3)


@slow
def test_each_seed_continues_its_own_policy(project):
    project.tried({"agent.do": SCATTER})
    resumed = project.tried({"agent.do": "pass"}, start="resume")
    assert resumed["scores"][0]["by_seed"] == pytest.approx([0.4, 0.48, 0.32])


@slow
def test_a_stored_experiment_of_one_seed_is_given_more_for_a_comparison_and_can_be_confirmed(project):
    project.tried({"agent.skill": 0.9}, seeds=[42])
    for file in project.folder.glob("001/episodes-fresh*"):
        file.unlink()
    stored = project.progress(1)
    for key in ("looks", "has_controls", "checkpoints", "controls", "control_of", "failed_seeds", "confirmations"):
        del stored[key]
    for run in (stored["smoke"], *stored["runs"]):
        del run["weights"]
    (project.folder / "001" / "progress.json").write_text(json.dumps(stored | {"version": 1}))
    (revision,) = json.loads((project.folder / "goal.json").read_text())["revisions"]
    del revision["seeds"], revision["max_seeds"]
    (project.folder / "goal.json").write_text(json.dumps({"version": 1, "revisions": [revision]}))
    status = project.status()
    assert (status["last"]["verdict"], status["met"], "policy" in status) == ("validated", True, False)
    assert "before confirmation on fresh episodes was required" in status["caveats"][0]

    worse = project.tried({"agent.do": "policy['skill'] = 0.9 if kind == 'smoke' else 0.1"})
    assert (worse["verdict"], len(worse["controls"])) == ("falsified", 2)
    assert project.tried(parent="1", start="evaluate")["policy"]["run_name"] == "g-001-s42"

    shutil.rmtree(project.trainer.logs / ".experiments")
    alone = project.tried({"agent.skill": 1}, parent="1")
    assert (alone["verdict"], len(alone["runs"])) == ("inconclusive", 4)
    assert any("the snapshot of its code is gone" in warning for warning in alone["warnings"])


@slow
def test_runs_are_ranked_by_evaluation_with_their_seeds_together(project):
    trainer = project.trainer
    names = []
    for skill, reward in ((0.3, 9), (0.7, 1)):  # The worse policy has the better curve.
        for seed in (42, 43, 44):
            names.append(f"k{skill}-{seed}")
            overrides = [f"agent.skill={skill}", f"agent.do={SCATTER}; log([{reward} + seed / 100] * 9)"]
            trainer.start("T", run_name=names[-1], seed=seed, extra_args=overrides)
    assert {trainer.wait(name)["state"] for name in names} == {"succeeded"}
    assert [group["run_names"] for group in trainer.compare(names)["groups"]] == [names[:3], names[3:]]
    result = trainer.compare(names, by="evaluation", episodes=100, script=str(project.code / "score.py"))
    trainer.settings["EVAL_SCRIPT"] = project.code / "score.py"
    first, second = result["groups"]
    assert (first["run_names"], first["values"], second["mean"]) == (names[3:], [0.7, 0.78, 0.62], 0.3)
    assert first["interval"] == pytest.approx(stats.ttest_1samp(first["values"], 0).confidence_interval(), abs=1e-4)
    assert "The first leads the second by 0.4 (0.219 to 0.581)" in result["verdict"]
    assert "only the luck of the seed" in trainer.compare(names[::3], by="evaluation")["verdict"]
    assert "Did you mean 'posture'" in trainer.refusal("compare", names, by="evaluation", tag="postur").hint
