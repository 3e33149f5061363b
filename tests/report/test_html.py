"""The page in a real browser."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.keys import Keys

from testkit.history import history_csv
from testkit.objects import node, pod
from tests.support.offline import node_metric, web
from tests.support.programs import require_program

HOSTILE = """</script><img src=x onerror="document.title='hit'">"""
QUIET = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"


@pytest.fixture(scope="module")
def browser():
    program, driver = require_program("chromium", "google-chrome"), require_program("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in [*QUIET.split(), "disable-sync", "window-size=1280,900", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


@pytest.fixture
def show(offline, browser):
    def show(command="plan"):
        offline.write("page.html", offline.on_snapshot(command, "--format", "html").out)
        browser.get((offline.path / "page.html").as_uri())
        return browser

    yield show
    # The page's policy forbids every request, so an attempt at one would be logged here, as would a script's error.
    assert browser.get_log("browser") == []


def each(page, selector, expression="e.innerText"):
    return page.execute_script(f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector)


def search(page, text):
    page.find_element("css selector", "input").send_keys(Keys.CONTROL, "a", Keys.NULL, Keys.BACKSPACE, text)
    return each(page, "output")[0]


@pytest.fixture
def small(offline):
    offline.declare(mid={"midCPUThresholdPercent": 50}, workloads=web(3))
    offline.snapshot(
        [
            *(node("n1", "online"), node("n2", "online"), node("n3", "offline"), node_metric("n1")),
            *(pod(HOSTILE, "n1", cpu=4, owner=None), pod("api-1", "n2", cpu=2)),
        ]
    )


@pytest.mark.usefixtures("small")
def test_pools_mid_and_splits_are_drawn_before_and_after(show):
    page = show()

    assert each(page, ".pool .before i") == ["n1\nonline, 50%", "n2\nonline, 25%", "n3\noffline, 0%"]
    assert each(page, ".pool .after i") == ["n1\nonline, 75%", "n2\noffline, 0%", "n3\noffline, 0%"]
    colours = each(page, ".pool .after i", "getComputedStyle(e).background")
    assert colours[0] != colours[1] == colours[2]
    assert "75%" in colours[0]
    assert each(page, ".pool .after .changes b") == ["n2"]
    assert each(page, ".offers i.changes") == ["n1\nnone", "n1\n2.0 CPU, 4.0 GiB"]
    assert each(page, ".workload .split") == ["Before\nno replicas", "After\neast 3"]


@pytest.mark.usefixtures("small")
def test_a_search_finds_a_pods_node_and_hovering_tells_why(show):
    page = show()

    assert search(page, "API-1") == "2 matches", "its node, and the warning that it will be down"
    assert each(page, ".after .found b") == ["n2"]
    ActionChains(page).move_to_element(page.find_element("css selector", ".after .found")).perform()
    assert "evicts shop/api-1, which fits on n1" in each(page, "aside")[0]
    assert (search(page, ""), each(page, "[data-find][hidden]")) == ("", [])


@pytest.mark.usefixtures("small")
def test_users_text_stays_text(show):
    page = show()
    page.find_element("css selector", ".pool i").click()

    assert HOSTILE in each(page, "aside")[0]
    assert (each(page, "img"), page.title[:5]) == ([], "prod:")


@pytest.mark.usefixtures("small")
def test_violations_and_drift_lead_the_page(offline, show):
    assert "In git but not applied" in each(show("drift"), "main > :first-child")[0]
    offline.write("policy/prod.yaml", {"protectedNodes": {"names": ["n2"]}})
    assert "would lend n2" in each(show(), "main > :first-child")[0]
    offline.write("snapshot/east.json", {"unreachable": "timed out"})
    assert each(show(), "section.fault p") == ["timed out"]


def test_a_backtest_draws_demand_online_nodes_and_waits(offline, browser):
    offline.snapshot([*(node(f"n{number}", "online") for number in range(10)), pod("web-1", "n0")])
    offline.write("history.csv", history_csv({"web": [*[8] * 30, *[40] * 30]}))
    options = "--snapshot=snapshot", "--history=history.csv", "--format=html"
    offline.write("page.html", offline.run("backtest", *options).out)

    browser.get((offline.path / "page.html").as_uri())

    def covers(shape, x, y):
        return each(browser, f"path.{shape}", f"e.isPointInFill(new DOMPoint({x}, {y}))") == [True]

    assert [covers("online", x, 60) for x in (25, 75)] == [covers("spare", x, 60) for x in (25, 75)] == [False, True]
    assert [covers("waits", x, 50) for x in (45, 55, 65)] == [False, True, False]
    assert "Monday 2030-01-07 00:30 UTC: up to 32 pods waited, for 5 minutes" in each(browser, "li")
    assert browser.get_log("browser") == []


def test_five_thousand_nodes_fit_one_screen_and_one_can_be_found(offline, show):
    offline.snapshot([node(f"node-{number:04}", "online" if number < 2000 else "offline") for number in range(5000)])

    page = show()

    assert len(each(page, ".pool .after i", "1")) == 5000
    assert each(page, ".pool", "e.offsetHeight")[0] < 800
    assert each(page, ".pool .after i:first-child", "e.offsetWidth")[0] >= 7
    assert each(page, "html", "e.scrollWidth <= e.clientWidth") == [True]
    assert search(page, "node-4321") == "1 match"
    assert each(page, "details[open] tbody tr:not([hidden]) th") == ["node-4321"]
