"""The registry of trainers, and the one rule for matching metric names."""

from typing import get_args

import pytest

from dex_isaac_mcp.errors import NotFoundError
from dex_isaac_mcp.settings import ProfileName
from dex_isaac_mcp.train.host.metrics.names import match_metrics
from dex_isaac_mcp.train.host.trainers.registry import trainer_named, trainer_of


@pytest.mark.parametrize("profile", get_args(ProfileName))
def test_every_profile_has_its_trainer(profile):
    assert trainer_named(profile).name == profile
    assert trainer_of({"profile": profile}) is trainer_named(profile)


def test_a_stored_run_of_an_unknown_trainer_can_be_read_but_not_started():
    assert trainer_of({"profile": "other"}) is trainer_of({})
    with pytest.raises(NotFoundError, match="unknown profile 'other'"):
        trainer_named("other")


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("success", ["Metrics/success_rate"]),
        ("loss*", ["Loss/policy", "Loss/value"]),
        ("x[0]", ["x[0]"]),
        ("nothing", []),
    ],
)
def test_a_name_comes_before_a_pattern(pattern, expected):
    assert match_metrics(pattern, ["Loss/value", "Loss/policy", "Metrics/success_rate", "x[0]", "x0"]) == expected
