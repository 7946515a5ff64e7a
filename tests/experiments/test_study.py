"""A search's study, with made-up scores in place of training."""

from dataclasses import replace

import pytest

from dex_isaac_mcp.experiments.host.record.ledger import Ledger
from dex_isaac_mcp.experiments.host.record.records import Revision
from dex_isaac_mcp.experiments.host.record.searches import JOURNAL, Search, SearchPlan
from dex_isaac_mcp.experiments.search.early_stopping import RungReport
from dex_isaac_mcp.experiments.search.study import Study
from dex_isaac_mcp.experiments.tools.conditions import Criterion
from dex_isaac_mcp.experiments.tools.space import Dimension
from dex_isaac_mcp.settings import Settings

GOAL = Revision("", "", "T", (Criterion.from_text("success >= 0.9"),), (), 50, {})
SPACE = {key: Dimension.from_text(text) for key, text in {"a": "0..1", "b": "log:-10..-0.1", "fixed": "1"}.items()}


@pytest.fixture
def new_study(tmp_path):
    def make(sampler="random"):
        plan = SearchPlan("", "", "token", "", 1, {}, SPACE, sampler, 100, 1, True, False, 0)
        search = Search(Ledger(Settings(tmp_path, tmp_path / "socket"), "g"), 1, plan)
        search.save_plan()
        return Study(search, GOAL)

    return make


def score(study, value_of):
    trial = study.draw()
    study.close(study.save(replace(trial, state="evaluated", values=(value_of(trial.settings["a"]),))))


def test_the_setting_that_matters_is_found_though_most_trials_score_nothing(new_study):
    study = new_study()
    for _ in range(30):
        score(study, lambda a: a * (a > 0.8))
    shares = study.importances()
    assert (list(shares), shares["a"] > 0.7) == (["a", "b"], True)


def test_nothing_is_said_to_matter_when_all_trials_tie(new_study):
    study = new_study()
    for _ in range(12):
        score(study, lambda _: 0)
    assert study.importances() == {}


def test_a_line_cut_off_under_a_live_writer_and_a_restart_lose_and_repeat_nothing(new_study, tmp_path):
    study = new_study()
    first = study.draw()
    with next(tmp_path.rglob(JOURNAL)).open("a") as journal:
        journal.write('{"op_code":8,"user_attr":{"tri')
    second = study.draw()
    restarted = new_study()
    assert restarted.unfinished() == [first, second]
    assert restarted.draw().settings not in (first.settings, second.settings)


def test_the_best_scout_is_trained_in_full_even_when_time_is_up(new_study):
    study = new_study("tpe")
    scouts = [study.draw() for _ in range(3)]
    for scout in scouts:
        assert study.draw_if_only_scouts() is None
        assert study.should_stop(scout.number, RungReport(1, -scout.settings["a"], is_on_pace=False))
        study.close(study.save(replace(scout, state="stopped_early", logged_gap=-scout.settings["a"])))
    repeat = study.draw_if_only_scouts()
    assert repeat.settings == max((scout.settings for scout in scouts), key=lambda settings: settings["a"])
    assert (study.should_stop(repeat.number, RungReport(1, 9, False)), study.draw_if_only_scouts()) == (False, None)
