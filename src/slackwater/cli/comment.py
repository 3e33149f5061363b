"""`slackwater comment`: posts a report on a pull request and in the step summary."""

import os
import re
from argparse import Namespace
from pathlib import Path
from urllib.parse import quote

import msgspec

from slackwater.cli.github import MAX_COMMENT, Repository
from slackwater.cli.messages import tell
from slackwater.declaration.stacks import choose_stack
from slackwater.errors import SlackwaterError
from slackwater.report.markdown import code


class _PullRequest(msgspec.Struct):
    number: int


class _Event(msgspec.Struct):
    pull_request: _PullRequest | None = None


def run(arguments: Namespace) -> int:
    stack = arguments.stack or choose_stack(Path(), None)
    marker = f"<!-- slackwater stack={quote(stack, safe='')} -->"
    report = _read_report(arguments.file, max_length=MAX_COMMENT - len(marker) - 1) or _failure_notice(stack)
    number, summary = arguments.pull_request or _pull_request_of_event(), os.environ.get("GITHUB_STEP_SUMMARY")
    if not (number or summary):
        raise SlackwaterError("there is nowhere to post: outside GitHub Actions, give --pull-request")
    # Write the summary first, so that the report is readable even if GitHub rejects the comment.
    if summary:
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(f"{report}\n\n")
    if number:
        repository = _repository()
        author = arguments.author or repository.token_owner()
        print(repository.upsert_comment(number, marker=marker, text=report, author=author))
    else:
        tell("This run has no pull request, so the report is only in the step summary")
    return 0


def _read_report(path: Path, *, max_length: int) -> str:
    try:
        report = path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError as error:
        raise SlackwaterError(f"{path}:1: not UTF-8 text; save the file as UTF-8") from error
    if len(report) > max_length:
        raise SlackwaterError(f"{path} is too long for a comment; `--format markdown` writes a report that fits")
    return report


def _failure_notice(stack: str) -> str:
    """A failed command leaves an empty file. This text then replaces the earlier commit's plan."""
    return f"### Slackwater has no report for {code(stack)}\n\nThe command failed; the workflow's log says why."


def _pull_request_of_event() -> int | None:
    if not (path := os.environ.get("GITHUB_EVENT_PATH")):
        return None
    try:
        event = msgspec.json.decode(Path(path).read_bytes(), type=_Event)
    except msgspec.DecodeError as error:
        raise SlackwaterError(f"{path}:1: not a workflow's event: {error}") from error
    return event.pull_request.number if event.pull_request else None


def _repository() -> Repository:
    name, token = (os.environ.get(variable, "").strip() for variable in ("GITHUB_REPOSITORY", "GITHUB_TOKEN"))
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise SlackwaterError("set GITHUB_REPOSITORY to OWNER/NAME")
    # The HTTP library would quote a malformed token in its error.
    if not re.fullmatch(r"[!-~]+", token):
        raise SlackwaterError("set GITHUB_TOKEN to a token with `pull-requests: write`")
    api_url = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
    return Repository(name=name, token=token, api_url=api_url)
