"""The GitHub Action's last step: keeps one comment on a pull request up to date with report.md."""

import json
import os
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_PAGE = 100


def post(body: str, pull_request: int) -> None:
    """The report's first line is a hidden marker, by which its comment is found again."""
    issues, marker = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues", body.partition("\n")[0]
    thread, login = f"{issues}/{pull_request}/comments", _own_login()
    for comment in _comments(thread):
        author = comment["user"] or {}
        ours = author.get("login") == login if login else author.get("type") == "Bot"
        if ours and (comment["body"] or "").startswith(marker):
            _call("PATCH", f"{issues}/comments/{comment['id']}", body)
            return
    _call("POST", thread, body)


def _own_login() -> str | None:
    try:
        return str(_call("GET", "/user")["login"])
    except HTTPError:
        return None  # A workflow's token is no user's.


def _comments(thread: str) -> Iterator[dict[str, Any]]:
    for page in count(1):
        comments = _call("GET", f"{thread}?per_page={_PAGE}&page={page}")
        yield from comments
        if len(comments) < _PAGE:
            return


def _call(method: str, path: str, body: str | None = None) -> Any:
    content = None if body is None else json.dumps({"body": body}).encode()
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = Request(os.environ["GITHUB_API_URL"] + path, content, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['GITHUB_TOKEN']}")
    with urlopen(request, timeout=30) as response:
        return json.load(response)


if __name__ == "__main__":
    try:
        post(Path(sys.argv[1]).read_text(encoding="utf-8"), int(sys.argv[2]))
    except OSError as error:
        # The review has its own step and verdict. A fork's token can never comment.
        fix = "The job needs `pull-requests: write`, which a pull request from a fork does not get."
        refused = isinstance(error, HTTPError) and error.code in (403, 404)
        print(f"::warning::dbt-dex could not comment: {error.strerror or error}.{f' {fix}' if refused else ''}")
