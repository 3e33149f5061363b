import json

import pytest
from markdown_it import MarkdownIt

from slackwater.report.markdown import Block, code, document
from slackwater.text import printable
from testkit.objects import node, pod
from tests.support.offline import node_metric

HOSTILE = "x` ```\n</details><img src=x> @team [a](http://b) \x1b[2J\n::error::y ##[error]z"


def test_five_thousand_nodes_fit_a_comment_with_the_summary_whole(offline):
    names = [f"node-{number:04}.eu-west-1.compute.internal" for number in range(5000)]
    offline.declare(mid={"midCPUThresholdPercent": 50})
    offline.snapshot([*(node(name, "online") for name in names), *map(node_metric, names)])

    report = offline.on_snapshot("plan", "--format", "markdown").out

    assert 55_000 < len(report.encode()) <= 59_001
    assert "| This plan | 4,999 | 0 | 0 | 0 | +2.0 CPU, +4.0 GiB |" in report
    assert "- Policy: passed" in report
    assert report.splitlines()[-1].startswith("Cut to fit a comment: ")
    assert report.count("<details") == report.count("</details>")


@pytest.mark.parametrize("sections", [3, 500])
def test_a_short_section_stays_whole_and_every_cut_line_is_counted(sections):
    blocks = [Block("short", ["keep me"]), *(Block(f"s{n}", ["é" * 80] * 400) for n in range(sections))]

    report = document(["summary"], blocks, command="plan")

    assert len(report.encode()) <= 59_000
    assert "keep me" in report
    assert f"{400 * sections - report.count('é' * 80):,} lines of detail" in report


def test_users_text_never_becomes_markup():
    page = MarkdownIt().render(document([f"### {code(HOSTILE)}"], [Block(HOSTILE, [HOSTILE, "```"])], command="plan"))

    assert page.count("&lt;img src=x&gt;") == 3
    assert page.count("</details>") == 1
    assert "<a " not in page


def test_a_pods_name_cannot_command_a_terminal_or_a_runner(offline):
    offline.snapshot([node("n1", "online"), node("n2", "online"), pod(HOSTILE, "n1", owner=None)])

    for form in ("text", "markdown", "html", "json"):
        report = offline.on_snapshot("plan", "--format", form).out
        assert "@team" in report
        assert not any(command in report for command in ("\x1b", "\n::", "##["))
    assert HOSTILE in json.loads(report)["clusters"]["east"]["pools"]["general"]["held"][0]["reason"]
    assert printable("  ::stop-commands::x") == "  :\\:stop-commands::x"
