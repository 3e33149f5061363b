"""Ten nodes of 8 CPUs, with no guard rails but one online node. `web` rises from 8 pods to 20 at 00:02 on a Monday."""

import pytest

from testkit.history import START, history_csv
from testkit.objects import node, pod


@pytest.fixture
def backtest(offline):
    offline.snapshot([*(node(f"n{number}", "online") for number in range(10)), pod("web-1", "n0"), pod("web-2", "n1")])
    offline.write("history.csv", history_csv({"web": [8, 8, *[20] * 58], "gone": [1]}))
    return lambda *options: offline.run("backtest", "--snapshot=snapshot", "--history=history.csv", *options)


def test_the_json_has_the_totals_and_an_entry_for_each_minute(backtest):
    report = backtest("--format=json", "--delay=4m", "--price=0.5", "--from=2030-01-07T00:01:00Z").json
    pool = report["pools"]["east/general"]

    assert (report["version"], len(pool["timeline"])) == (1, 59)
    assert pool["timeline"][:2] == [
        {"time": "2030-01-07T00:01:00Z", "lent": 9, "waiting": 0},
        {"time": "2030-01-07T00:02:00Z", "lent": 7, "waiting": 12},
    ]
    assert [pool[key] for key in ("nodeHoursLent", "nodeHoursPossible", "worth")] == [6.92, 6.92, 3.46]
    assert (pool["podMinutesWaited"], pool["onlineEvictions"]) == (48, 7)
    assert any("shop/gone" in warning for warning in report["warnings"])


def test_a_base_is_set_beside_the_change(offline, backtest):
    offline.declare(rails={"minOnlineNodes": 4})
    offline.commit()
    assert backtest("--base=HEAD", "--if-changed") == (0, "", "")
    offline.declare(rails={"minOnlineNodes": 2})

    text, markdown = (backtest("--base=HEAD", "--if-changed", f"--format={form}").out for form in ("text", "markdown"))

    assert "lends 17% more; pods would have waited 5 minutes on Monday at 00:02 UTC" in markdown.splitlines()[0]
    assert "| pod-minutes waited | 0 | 20 |" in markdown
    assert "pod-minutes waited: 0 -> 20" in text


def test_a_pause_an_observed_pool_and_a_recent_reclaim_do_not_hide_what_lending_would_do(offline, backtest):
    pause = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    pause["metadata"] = {"name": "slackwater-pause", "namespace": "kube-system"}
    offline.snapshot([pause, *(node(f"n{number}", "online") for number in range(10)), pod("web-1", "n0")])

    assert backtest("--format=json").json["pools"]["east/general"]["timeline"][0]["lent"] == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from=2029-01-01T00:00:00Z"], f"--from must be within the history of east, from {START:%FT%TZ}"),
        (["--history=absent.csv"], "absent.csv: No such file"),
        (["--price=nan"], "must be a number"),
    ],
)
def test_bad_input_is_an_error(backtest, options, message):
    code, out, err = backtest(*options)

    assert (code, out) == (1, "")
    assert message in err


def test_without_a_history_it_says_where_one_comes_from(offline, backtest):
    assert "give --history, or set `prometheus`" in offline.run("backtest", "--snapshot=snapshot").err


def test_a_pool_that_waits_for_offline_pods_says_why_it_lends_little(offline, backtest):
    offline.declare(rails={"lend": "onDemand"})

    assert "east/general has `lend: onDemand` and no offline pod" in backtest().out
