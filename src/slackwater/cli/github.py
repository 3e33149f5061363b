"""A small GitHub client that creates or updates one pull request comment."""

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
# A failed POST may still have created its comment, so it is not retried.
_RETRY = Retry(
    total=3,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=("GET", "PATCH"),
    backoff_factor=0.5,
    raise_on_status=False,
)

_T = TypeVar("_T")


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
    token: str

    def token_owner(self) -> str:
        # REST's /user rejects workflow and app tokens. GitHub Enterprise Server has /api/v3 and /api/graphql.
        url = f"{self.api_url.removesuffix('/v3')}/graphql"
        return self._request("POST", url, _Identity, json={"query": "{ viewer { login } }"}).data.viewer.login

    def upsert_comment(self, pull_request: int, *, marker: str, text: str, author: str) -> str:
        """Update the author's comment that starts with `marker`, or else add one. Returns its URL."""
        issues, body = f"{self.api_url}/repos/{self.name}/issues", {"body": f"{marker}\n{text}"}
        thread = f"{issues}/{pull_request}/comments"
        for comment in self._comments(thread):
            if comment.user and comment.user.login.lower() == author.lower() and comment.body.startswith(marker):
                return self._request("PATCH", f"{issues}/comments/{comment.id}", _Comment, json=body).html_url
        return self._request("POST", thread, _Comment, json=body).html_url

    def _comments(self, thread: str) -> Iterator[_Comment]:
        for page in count(1):
            comments = self._request("GET", thread, list[_Comment], params={"per_page": _PAGE_SIZE, "page": page})
            yield from comments
            if len(comments) < _PAGE_SIZE:
                return

    def _request(self, method: str, url: str, answer: type[_T], **options: Any) -> _T:
        try:
            with requests.Session() as session:
                session.mount(url, HTTPAdapter(max_retries=_RETRY))
                response = session.request(method, url, auth=self._authorise, timeout=_TIMEOUT, **options)
            if not response.ok:
                raise SlackwaterError(
                    f"GitHub answered {response.status_code} to {method} {url}: {_error_message(response)}"
                )
            return msgspec.json.decode(response.content, type=answer)
        except requests.RequestException as error:
            raise SlackwaterError(f"GitHub did not answer {method} {url}: {error}") from error
        except msgspec.DecodeError as error:
            raise SlackwaterError(f"cannot read GitHub's answer to {method} {url}: {error}") from error

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Set the token through `auth`, because ~/.netrc would override a plain header."""
        request.headers.update({"Authorization": f"Bearer {self.token}", "Accept": "application/vnd.github+json"})
        return request


def _error_message(response: requests.Response) -> str:
    try:
        message = str(msgspec.json.decode(response.content, type=dict[str, Any])["message"])
    except (msgspec.DecodeError, KeyError):
        message = response.reason
    refused = response.status_code in (403, 404)
    return message + ("; the token needs `pull-requests: write`, which a fork's never has" if refused else "")
