from datetime import datetime

import pytest

from slackwater.declaration.guard_rails import GuardRails, read_guard_rails
from slackwater.declaration.project import load_declaration
from slackwater.declaration.units import Share, format_duration, parse_duration
from slackwater.declaration.yaml.documents import Document
from slackwater.errors import SlackwaterError
from testkit.objects import NOW, pod, state_of


def online_nodes_at(moment, *windows):
    written = {"windows": [{"name": "w", "timeZone": "Europe/Berlin", "minOnlineNodes": 4} | each for each in windows]}
    rails = read_guard_rails(Document(written, "test"), [], written, base=GuardRails())
    return rails.at(datetime.fromisoformat(moment)).min_online_nodes


@pytest.mark.parametrize(
    ("moment", "expected"),
    [("2030-01-14T05:59Z", 1), ("2030-01-14T06:00Z", 4), ("2030-01-14T09:00Z", 1), ("2030-07-15T05:00Z", 4)],
)
def test_a_window_follows_its_zones_clock_in_winter_and_summer(moment, expected):
    assert online_nodes_at(moment, {"start": "7:00", "end": "10:00"}) == expected


@pytest.mark.parametrize(
    ("moment", "expected"),
    [("2030-01-18T00:00Z", 1), ("2030-01-18T21:00Z", 4), ("2030-01-19T00:00Z", 4), ("2030-01-19T21:00Z", 1)],
)
def test_a_window_past_midnight_belongs_to_the_day_it_starts(moment, expected):
    assert online_nodes_at(moment, {"days": ["Fri"], "start": "22:00", "end": "02:00"}) == expected


def test_a_window_without_times_is_the_whole_day_and_the_later_window_wins():
    assert online_nodes_at("2030-01-18T22:59Z", {}, {"days": ["Fri"], "minOnlineNodes": 9}) == 9
    assert online_nodes_at("2030-01-18T23:00Z", {}, {"days": ["Fri"], "minOnlineNodes": 9}) == 4


def test_shares_round_exactly():
    assert (Share.parse("7%").rounded_up(100), Share.parse("10%").rounded_up(6)) == (7, 1)
    assert (Share.parse("29%").rounded_down(100), Share.parse(3).rounded_down(100)) == (29, 3)


def test_durations_read_and_print_as_kubernetes_has_them():
    assert [parse_duration(text) for text in ("0", "500ms", "1.5m", "1h30m")] == [0, 0.5, 90, 5400]
    assert [format_duration(seconds) for seconds in (0, 90, 3600)] == ["0s", "1m30s", "1h"]


def tide_rails(offline, **rails):
    offline.declare(rails=rails)
    return load_declaration(offline.path, None).clusters[0].pools[0].rails


@pytest.mark.parametrize(
    "selector",
    [
        {"app": "web"},
        {"matchLabels": {"app": "web"}},
        {"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]},
    ],
)
def test_a_pod_rules_selector_is_its_labels_or_a_label_selector(offline, selector):
    (rule,) = tide_rails(offline, evictable=[{"namespaces": ["sh*"], "selector": selector}]).evictable
    pods = state_of([pod("db-1"), pod("web-1"), pod("web-2", namespace="tools")]).pods

    assert [each.name for each in pods if rule.covers(each)] == ["web-1"]


@pytest.mark.parametrize(
    "rule",
    [
        {},
        "argocd",
        {"namespaces": []},
        {"selector": {"matchLabels": {}}},
        {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
    ],
)
def test_a_pod_rule_that_would_cover_everything_or_nothing_by_accident_is_refused(offline, rule):
    with pytest.raises(SlackwaterError, match=r"fleet.yaml:\d+: tide.protected\[0\]"):
        tide_rails(offline, protected=[rule])


def test_a_window_may_change_how_the_pool_lends_and_reclaims(offline):
    window = {
        "name": "always",
        "timeZone": "UTC",
        "lend": "onDemand",
        "reclaimGrace": "10s",
        "protected": [{"namespaces": ["*"]}],
    }
    rails = tide_rails(offline, windows=[window]).at(NOW)

    assert (rails.lend, rails.reclaim_grace, len(rails.protected)) == ("onDemand", 10, 1)
