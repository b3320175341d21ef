"""Speaks to one Label Studio server. The token goes to that server alone, and into no file and no message."""

import http.client
import ipaddress
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from curation.label.settings import StudioSettings
from routestore import files
from routestore.display.text import printable
from routestore.errors import HostNotReadyError, InputError

T = TypeVar("T")
TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
_PAGE = 50
_MAX_ANSWER_BYTES = 256 << 20


class Project(Struct, frozen=True):
    id: int
    description: str | None = None


class RemoteTask(Struct, frozen=True):
    id: int
    data: dict[str, Any]
    annotations: list[Any] = []  # each is checked alone, so that a bad one loses no other


class _User(Struct):
    id: int
    email: str


class _Projects(Struct):
    count: int
    results: list[Project]


class _Tasks(Struct):
    total: int
    tasks: list[RemoteTask]


class _Access(Struct):
    access: str


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def read_token(path: Path | None) -> str:
    token = (files.user_text(path, max_mib=1) if path else os.environ.get(TOKEN_VARIABLE, "")).strip()
    if not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise InputError(
            f"{path or TOKEN_VARIABLE} holds no token. Copy yours from Label Studio's Account & Settings page, and put "
            f"it alone in the variable {TOKEN_VARIABLE} or in a file for --token-file."
        )
    return token


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _checked_host(settings: StudioSettings) -> str:
    if not settings.url:
        raise InputError("Name your Label Studio server with --url, or with the setting label.studio.url.")
    try:
        parts = urlsplit(settings.url)
        host = parts.hostname if parts.port != 0 and parts.scheme in ("http", "https") else None
    except ValueError:
        host = None
    if not host or not re.fullmatch(r"[^\s@?#]+", settings.url) or not settings.url.isascii():
        raise InputError("The server's URL must look like https://HOST[:PORT], with no account, token or query in it.")
    if parts.scheme == "http" and not (_is_loopback(host) or settings.allow_http):
        raise InputError(
            f"{settings.url} would get the token and the pictures unencrypted. Use https, or on a network that you "
            "trust, --set label.studio.allow_http=true."
        )
    return host


class Client:
    """Takes a legacy token, or a personal access token, which it trades for short-lived ones."""

    def __init__(self, settings: StudioSettings, token: str) -> None:
        proxies = urllib.request.ProxyHandler(None if settings.url.startswith("https:") else {})
        if _is_loopback(_checked_host(settings)):
            proxies = urllib.request.ProxyHandler({})
        self.url = settings.url.rstrip("/")
        self._opener = urllib.request.build_opener(proxies, _NoRedirects)
        self._timeout_s, self._token = settings.timeout_s, token
        self._is_personal = token.count(".") == 2
        self._authorization = "" if self._is_personal else f"Token {token}"

    def _send(self, method: str, path: str, body: object, authorization: str) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json", **({"Authorization": authorization} if authorization else {})}
        data = None if body is None else msgspec.json.encode(body)
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            try:
                response = self._opener.open(request, timeout=self._timeout_s)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read(_MAX_ANSWER_BYTES)
        except (OSError, http.client.HTTPException) as error:
            reason = printable(self._masked(str(getattr(error, "reason", error)))[:200])
            raise HostNotReadyError(
                f"{self.url} does not answer: {reason}. Check that it runs, and try again."
            ) from None

    def _masked(self, text: str) -> str:
        return text.replace(self._token, "***").replace(self._authorization.partition(" ")[2] or self._token, "***")

    def _decoded(self, path: str, status: int, data: bytes, kind: type[T]) -> T:
        if 300 <= status < 400:
            raise InputError(f"{self.url} redirects elsewhere, and the token is not sent on. Give the final URL.")
        if status in (401, 403):
            raise InputError(
                f"{self.url} refuses the token. Make a personal access token on its Account & Settings page."
            )
        if status >= 400:
            said = printable(self._masked(data.decode(errors="replace"))[:400]) if data[:1] == b"{" else "no reason"
            if status >= 500 or status == 429:
                raise HostNotReadyError(f"{self.url}{path} failed with status {status}: {said}. Try again later.")
            raise InputError(f"{self.url}{path} gave status {status}: {said}. Check that the URL is the server's root.")
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(
                f"{self.url}{path} does not answer as Label Studio does ({error}). Check the URL."
            ) from None

    def call(self, method: str, path: str, kind: type[T], body: object = None) -> T:
        status, data = self._send(method, path, body, self._authorization) if self._authorization else (401, b"")
        if status == 401 and self._is_personal:
            refresh = "/api/token/refresh"
            access = self._decoded(refresh, *self._send("POST", refresh, {"refresh": self._token}, ""), _Access).access
            self._authorization = f"Bearer {printable(access)}"
            status, data = self._send(method, path, body, self._authorization)
        return self._decoded(path, status, data, kind)

    def projects(self) -> list[Project]:
        found: list[Project] = []
        while True:
            query = f"include=id,description&ordering=id&page_size={_PAGE}&page={len(found) // _PAGE + 1}"
            page = self.call("GET", f"/api/projects/?{query}", _Projects)
            found += page.results
            if len(page.results) < _PAGE or len(found) >= page.count:
                return found

    def tasks(self, project: int, *, annotated: bool) -> Iterator[RemoteTask]:
        """A page at a time, since each task holds its pictures. `annotated` asks for the annotations too."""
        fields = "fields=all" if annotated else "include=id,data"
        seen = number = 0
        while True:
            number += 1
            query = f"project={project}&{fields}&resolve_uri=false&page_size={_PAGE}&page={number}"
            page = self.call("GET", f"/api/tasks/?{query}", _Tasks)
            yield from page.tasks
            seen += len(page.tasks)
            if not page.tasks or seen >= page.total:
                return

    def emails(self) -> dict[int, str]:
        return {user.id: user.email for user in self.call("GET", "/api/users/", list[_User])}
