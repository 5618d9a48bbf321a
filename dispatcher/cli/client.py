"""The daemon's API, over its control socket."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from dispatcher.errors import DispatcherError, Invalid, Unavailable
from dispatcher.sockets import socket_address

Json = dict[str, Any]

_LARGEST_PAGE = 1000
_LONGEST_PATH = 8000  # a little more, and the daemon's HTTP parser refuses it without a reason


class NotRunning(Unavailable):
    code = "not_running"


class Refused(DispatcherError):
    """An error that the API answered with."""

    def __init__(self, problem: Json) -> None:
        super().__init__(problem["error"], code=problem["code"], hint=problem.get("hint"))


def route(*segments: str) -> str:
    """A path under ``/api`` in which each segment stays one, whatever it holds."""
    return "/api/" + "/".join(quote(x, safe="", errors="surrogateescape") for x in segments)


class Client:
    def __init__(self, control_socket: Path) -> None:
        self._path = control_socket

    def get(self, path: str, **query: Any) -> Any:
        return self.request("GET", path, **query)

    def post(self, path: str, body: Json | None = None) -> Any:
        return self.request("POST", path, body)

    def status(self) -> Any:
        """With a deadline, since this is how a daemon that hangs is found out."""
        return self.request("GET", route("status"), timeout=10)

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        timeout: float | None = None,
        **query: object,
    ) -> Any:
        """The answer's JSON. Query values that are None are left out."""
        if given := {name: value for name, value in query.items() if value is not None}:
            path += "?" + urlencode(given, errors="surrogateescape")
        if len(path) > _LONGEST_PATH:
            raise Invalid(
                f"an id or a search value is too long: encoded, the request's path and query "
                f"have {len(path):,} characters, and the limit is {_LONGEST_PATH:,}"
            )
        connection = http.client.HTTPConnection("dispatcher")
        connection.sock = self._connect(timeout)
        try:
            content = None if body is None else json.dumps(body).encode()
            connection.request(method, path, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = json.loads(response.read() or "null")
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise Unavailable(
                f"the daemon did not answer: {error}",
                hint="See its log. A change that was asked for may or may not have been made.",
            ) from None
        finally:
            connection.close()
        if response.status >= 400:
            raise Refused(answer)
        return answer

    def collect(self, path: str, limit: int, **query: Any) -> Json:
        """A list's first ``limit`` items, whatever pages they are on, and if there are ``more``."""
        found: Json = self.get(path, limit=min(limit, _LARGEST_PAGE), **query)
        cursor = found.pop("next")
        while cursor is not None and (wanted := limit - len(found["items"])) > 0:
            page = self.get(path, limit=min(wanted, _LARGEST_PAGE), cursor=cursor, **query)
            found["items"] += page["items"]
            cursor = page["next"]
        return found | {"more": cursor is not None}

    def _connect(self, timeout: float | None) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            with socket_address(self._path) as address:
                connection.connect(address)
        except OSError as error:
            connection.close()
            if isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise NotRunning(
                    "the daemon is not running; start it with `dispatcher run` "
                    "or `systemctl start dispatcher`"
                ) from None
            denied = isinstance(error, PermissionError)
            raise Unavailable(
                f"cannot open {self._path}: {error.strerror or error}",
                hint="Run this as the daemon's user, or with sudo." if denied else None,
            ) from None
        connection.settimeout(timeout)
        return connection
