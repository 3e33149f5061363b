"""A stand-in for the part of GitHub's API that comments use, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

TOKEN = "ghs_stand-in-token"
BOT = "github-actions[bot]"


class GitHub(HTTPServer):
    """The pull request acme/fleet#7. `failures` are the statuses that the next requests of a method get."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.comments, self.failures = [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"GITHUB_API_URL": self.url, "GITHUB_REPOSITORY": "acme/fleet", "NO_PROXY": "127.0.0.1"}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, body, *, by=BOT):
        number = len(self.comments)
        user = {"login": by} if by else None
        self.comments.append({"id": number, "body": body, "user": user, "html_url": f"{self.url}/pull/7#{number}"})
        return self.comments[-1]

    def answer(self, method, path, query, body):
        if self.failures.get(method):
            return self.failures[method].pop(0), {"message": "Resource not accessible by integration"}
        if len(body.get("body", "")) > 65_536:
            return 422, {"message": "Body is too long (maximum is 65536 characters)"}
        if (method, path) == ("POST", "/graphql"):
            return 200, {"data": {"viewer": {"login": BOT}}}
        if path == "/repos/acme/fleet/issues/7/comments":
            if method == "POST":
                return 201, self.add(body["body"])
            size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
            return 200, self.comments[(page - 1) * size : page * size]
        if method == "PATCH" and (found := re.fullmatch(r"/repos/acme/fleet/issues/comments/(\d+)", path)):
            self.comments[int(found[1])].update(body)
            return 200, self.comments[int(found[1])]
        return 404, {"message": "Not Found"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, body = urlsplit(self.path), json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        status, answer = 401, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            status, answer = self.server.answer(self.command, url.path, parse_qs(url.query), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_PATCH = do_GET  # noqa: N815

    def log_message(self, *_):
        pass
