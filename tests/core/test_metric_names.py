import pytest

from dex_isaac_mcp.core.metric_names import find_metric

LOGGED = ["Metrics/success_rate", "Loss / Policy loss", "Info / Episode_Reward/held", "mean_return", "a/b", "A/B"]


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ("success", "Metrics/success_rate"),
        ("Loss/policy loss", "Loss / Policy loss"),
        ("reward/held", "Info / Episode_Reward/held"),
        ("return", "mean_return"),
        ("episode_return", "mean_return"),
        ("is_success", "Metrics/success_rate"),
        ("mean_Loss/policy loss", "Loss / Policy loss"),
        ("A/B", "A/B"),
        ("a/B", None),
        ("loss", None),
    ],
)
def test_a_metric_is_found_by_the_name_that_another_tool_gave_it_unless_two_fit(wanted, found):
    assert find_metric(wanted, LOGGED) == found


@pytest.mark.parametrize(
    ("wanted", "found"),
    [("is_success", "success"), ("episode_return", "return"), ("mean_distance", "distance")],
)
def test_the_plainest_name_wins_where_one_figure_is_logged_twice(wanted, found):
    logged = ["success_rate", "success", "mean_return", "return", "Metrics/distance", "distance"]
    assert find_metric(wanted, logged) == found
