import os

import pytest

from tests.support.github import TOKEN, GitHub

MARKER = "<!-- slackwater stack=prod -->"


@pytest.fixture(autouse=True)
def github(offline, monkeypatch):
    """A workflow's environment, in place of the real one where the tests themselves run in a workflow."""
    for name in [name for name in os.environ if name.startswith("GITHUB_")]:
        monkeypatch.delenv(name)
    offline.write("event.json", {"pull_request": {"number": 7}})
    offline.write("plan.md", "### first\n")
    with GitHub() as server:
        workflow = {"GITHUB_TOKEN": TOKEN, "GITHUB_EVENT_PATH": "event.json", "GITHUB_STEP_SUMMARY": "summary.md"}
        for name, value in (server.variables | workflow).items():
            monkeypatch.setenv(name, value)
        yield server


def bodies(github):
    return [comment["body"] for comment in github.comments]


def test_each_stack_has_one_comment_that_is_updated_in_place(offline, github):
    offline.run("comment", "plan.md")
    offline.run("comment", "--stack", "prod-eu", "plan.md")
    offline.write("plan.md", "\ufeff### second é\r\n")

    result = offline.run("comment", "plan.md")

    assert result == (0, f"{github.url}/pull/7#0\n", "")
    assert bodies(github) == [f"{MARKER}\n### second é", "<!-- slackwater stack=prod-eu -->\n### first"]
    assert (offline.path / "summary.md").read_text().endswith("### first\n\n### second é\n\n")


@pytest.mark.parametrize("earlier", [96, 97, 250])
def test_ours_is_found_on_a_later_page_behind_imitations(offline, github, earlier):
    github.add(f"{MARKER}\nforged", by="someone")
    github.add(f"{MARKER}\nby a deleted account", by=None)
    github.add(f"another workflow quotes {MARKER}")
    for _ in range(earlier):
        github.add("looks good", by="someone")
    before = bodies(github)
    github.add(f"{MARKER}\nold")

    offline.run("comment", "plan.md")

    assert bodies(github) == [*before, f"{MARKER}\n### first"]


def test_the_author_and_the_pull_request_may_be_given(offline, github, monkeypatch):
    monkeypatch.delenv("GITHUB_EVENT_PATH")
    github.add(f"{MARKER}\nold", by="Deploy-Bot")

    offline.run("comment", "plan.md", "--pull-request", 7, "--author", "deploy-bot")

    assert bodies(github) == [f"{MARKER}\n### first"]


def test_a_failed_plan_replaces_the_report_of_an_earlier_commit(offline, github):
    offline.run("comment", "plan.md")
    offline.write("plan.md", "")

    offline.run("comment", "plan.md")

    (body,) = bodies(github)
    assert "has no report for `prod`" in body


def test_without_a_pull_request_there_is_only_the_summary(offline, github):
    offline.write("event.json", {"schedule": "17 * * * *"})

    assert (offline.run("comment", "plan.md").code, bodies(github)) == (0, [])
    assert (offline.path / "summary.md").read_text() == "### first\n\n"


def test_a_refusal_names_the_permission_and_leaves_the_summary(offline, github):
    github.failures["GET"] = [403]

    result = offline.run("comment", "plan.md")

    assert (result.code, bodies(github)) == (1, [])
    assert "pull-requests: write" in result.err
    assert (offline.path / "summary.md").read_text() == "### first\n\n"


def test_a_server_error_is_retried_unless_that_could_make_two_comments(offline, github):
    github.failures = {"GET": [502], "POST": [502]}
    assert offline.run("comment", "plan.md", "--author", "x").code == 1
    assert (github.failures, bodies(github)) == ({"GET": [], "POST": []}, [])


@pytest.mark.parametrize("token", ["", "wrong-hunter2", "hunter2\nsecond line"])
def test_a_bad_token_is_an_error_that_does_not_show_it(offline, monkeypatch, token):
    monkeypatch.setenv("GITHUB_TOKEN", token)

    result = offline.run("comment", "plan.md")

    assert result.code == 1
    assert "hunter2" not in result.err


@pytest.mark.parametrize(
    ("content", "message"), [(b"x" * 65_536, "too long"), ("x".encode("utf-16"), "not UTF-8")], ids=["long", "UTF-16"]
)
def test_a_file_that_cannot_be_posted_changes_nothing(offline, github, content, message):
    (offline.path / "plan.md").write_bytes(content)

    assert message in offline.run("comment", "plan.md").err
    assert (bodies(github), (offline.path / "summary.md").exists()) == ([], False)


def test_a_stacks_name_cannot_end_the_marker(offline, github):
    offline.run("comment", "--stack", "x --> @team", "plan.md")

    assert bodies(github) == ["<!-- slackwater stack=x%20--%3E%20%40team -->\n### first"]
