"""One comment on a pull request, kept up to date."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

import msgspec
import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from slackwater.errors import SlackwaterError

MAX_COMMENT = 65_536

_PAGE_SIZE = 100
_TIMEOUT = 30
# A POST that failed may have made its comment all the same, so it is not repeated.
_RETRY = Retry(
    total=3,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=("GET", "PATCH"),
    backoff_factor=0.5,
    raise_on_status=False,
)

_AnswerT = TypeVar("_AnswerT")


class _User(msgspec.Struct):
    login: str


class _Comment(msgspec.Struct):
    id: int
    html_url: str
    body: str = ""
    user: _User | None = None


class _Viewer(msgspec.Struct):
    viewer: _User


class _Identity(msgspec.Struct):
    data: _Viewer


@dataclass(frozen=True, kw_only=True)
class Repository:
    name: str
    """Such as `acme/fleet`."""
    api_url: str
    graphql_url: str
    token: str

    def token_owner(self) -> str:
        # REST's /user refuses the tokens of workflows and apps.
        return self._ask("POST", self.graphql_url, _Identity, json={"query": "{ viewer { login } }"}).data.viewer.login

    def keep_comment(self, pull_request: int, *, marker: str, text: str, author: str) -> str:
        """Update the author's comment that starts with `marker`, or else add one. Returns its address."""
        issues, body = f"{self.api_url}/repos/{self.name}/issues", {"body": f"{marker}\n{text}"}
        thread = f"{issues}/{pull_request}/comments"
        for comment in self._comments(thread):
            if comment.user and comment.user.login.lower() == author.lower() and comment.body.startswith(marker):
                return self._ask("PATCH", f"{issues}/comments/{comment.id}", _Comment, json=body).html_url
        return self._ask("POST", thread, _Comment, json=body).html_url

    def _comments(self, thread: str) -> Iterator[_Comment]:
        for page in count(1):
            comments = self._ask("GET", thread, list[_Comment], params={"per_page": _PAGE_SIZE, "page": page})
            yield from comments
            if len(comments) < _PAGE_SIZE:
                return

    def _ask(self, method: str, url: str, answer: type[_AnswerT], **options: Any) -> _AnswerT:
        try:
            with requests.Session() as session:
                session.mount(url, HTTPAdapter(max_retries=_RETRY))
                response = session.request(method, url, auth=self._authorise, timeout=_TIMEOUT, **options)
            if not response.ok:
                raise SlackwaterError(f"GitHub answered {response.status_code} to {method} {url}: {_why(response)}")
            return msgspec.json.decode(response.content, type=answer)
        except requests.RequestException as error:
            raise SlackwaterError(f"GitHub did not answer {method} {url}: {error}") from error
        except msgspec.DecodeError as error:
            raise SlackwaterError(f"cannot read GitHub's answer to {method} {url}: {error}") from error

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, since a plain header would give way to an entry in ~/.netrc."""
        request.headers.update({"Authorization": f"Bearer {self.token}", "Accept": "application/vnd.github+json"})
        return request


def _why(response: requests.Response) -> str:
    try:
        message = str(msgspec.json.decode(response.content, type=dict[str, Any])["message"])
    except (msgspec.DecodeError, KeyError):
        message = response.reason
    refused = response.status_code in (403, 404)
    return message + ("; the token needs `pull-requests: write`, which a fork's never has" if refused else "")
