"""What "Did you mean" offers."""

import pytest

from dex_isaac_mcp.errors import did_you_mean

KNOWN = [
    "--plot",
    "--steps",
    "--stiffness",
    "--settling-time",
    "panda_joint1",
    "Metrics/distance",
    "reward.alive.weight",
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--plto", "--plot"),
        ("--step", "--steps"),
        ("--stifnes", "--stiffness"),
        ("--stiff", "--stiffness"),
        ("--SettlingTime", "--settling-time"),
        ("joint1", "panda_joint1"),
        ("distance", "Metrics/distance"),
        ("reward.alvie.weight", "reward.alive.weight"),
    ],
)
def test_a_slip_or_a_part_of_a_name_gets_that_name(typed, meant):
    assert did_you_mean(typed, KNOWN) == f"Did you mean {meant!r}? "


@pytest.mark.parametrize(
    "typed", ["--payload", "--rot", "--speed", "panda_hand", "Metrics/height", "reward.torque.weight", "", ".*"]
)
def test_another_word_gets_nothing_however_long_the_shared_prefix(typed):
    assert did_you_mean(typed, KNOWN) == ""
