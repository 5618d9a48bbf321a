"""Who may: the operator, and sessions bound to one workspace."""

import hashlib
import hmac
import os
import secrets
from pathlib import Path

from msgspec import Struct

from dispatcher.clock import format_time
from dispatcher.config import ApiConfig
from dispatcher.engine.engine import Engine
from dispatcher.engine.lane import Lane
from dispatcher.engine.rate import Rate
from dispatcher.errors import ConfigError, Forbidden, NotFound, RateLimited, Unauthorized
from dispatcher.manage import requests, views
from dispatcher.outbox.rules import OPERATOR_WORKSPACE, check_workspace_id
from dispatcher.store import sessions

COSTLY_ACTS_A_MINUTE = 30
_SHORTEST_TOKEN = 16
_EXPIRED_KEPT_FOR = 86_400_000  # so that an old link can be told from a wrong one


class Caller(Struct, frozen=True):
    workspace_id: str | None  # None is the operator

    @property
    def is_operator(self) -> bool:
        return self.workspace_id is None

    def sees(self, workspace_id: str) -> bool:
        return self.workspace_id in (None, workspace_id)

    def sees_lane(self, lane: Lane) -> bool:
        return self.is_operator or (self.sees(lane.workspace.id) and not lane.standing.quarantined)

    def require_operator(self, to: str) -> None:
        if not self.is_operator:
            raise Forbidden(f"only the operator may {to}")

    def scope(self, workspace_id: str | None) -> str | None:
        """The workspace that a request is about: a session's own, or the one asked for."""
        if workspace_id is not None and not self.sees(workspace_id):
            raise NotFound("no such workspace")
        return workspace_id or self.workspace_id


OPERATOR = Caller(None)


def valid_workspace_id(given: str | int) -> str:
    with requests.blaming("workspaceId"):
        check_workspace_id(str(given), "workspaceId")
    return str(given)


def read_operator_token(api: ApiConfig) -> str | None:
    """From ``api.token_file``, or else from the systemd credential ``api-token``."""
    if api.listen is None:
        return None
    hint = "Write one with `openssl rand -hex 32 > api-token`, and name it in api.token_file."
    credentials = os.environ.get("CREDENTIALS_DIRECTORY")
    path = api.token_file or (Path(credentials, "api-token") if credentials else None)
    if path is None:
        raise ConfigError("api.listen is set, but there is no token", hint=hint)
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise ConfigError(f"cannot read the token in {path}: {error.strerror}", hint=hint) from None
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        problem = f"must be one line of at least {_SHORTEST_TOKEN} ASCII characters"
        raise ConfigError(f"the token in {path} {problem}", hint=hint)
    return token


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Access:
    def __init__(self, engine: Engine, operator_token: str | None) -> None:
        self._engine, self._api = engine, engine.config.api
        self._operator_digest = operator_token and _digest(operator_token)
        self._rates: dict[str, Rate] = {}
        # The daemon fills it in from api.listen if it is unset.
        self.public_url: str | None = self._api.public_url

    async def caller(self, token: str | None) -> Caller:
        """Only digests are compared, so the time taken says nothing of a token."""
        if not token:
            raise Unauthorized("a bearer token is required")
        if self._operator_digest and hmac.compare_digest(_digest(token), self._operator_digest):
            return OPERATOR
        return Caller((await self.session(token)).workspace_id)

    async def session(self, token: str) -> sessions.Session:
        session = await self._engine.store.read(sessions.find, _digest(token))
        # A restored backup may hold sessions that were revoked after it was made.
        if session is None or self._engine.intake.halt is not None:
            raise Unauthorized("this token is not valid")
        if session.expires_at <= self._engine.timeline.now():
            raise Unauthorized("this session has expired", code="session_expired")
        self._require_manager(session.role)
        return session

    async def open_session(self, caller: Caller, request: requests.NewSession) -> views.Session:
        caller.require_operator("make sessions")
        workspace_id = valid_workspace_id(request.workspace_id)
        if workspace_id == OPERATOR_WORKSPACE:
            raise Forbidden(f"no session may use the workspace {OPERATOR_WORKSPACE}")
        self._require_manager(request.role)
        token, timeline = f"whses_{secrets.token_urlsafe(32)}", self._engine.timeline
        expires_at = timeline.now() + self._api.session_lifetime
        session = sessions.Session(
            _digest(token), workspace_id, str(request.user_id), request.role, expires_at
        )
        forget_before = timeline.now() - _EXPIRED_KEPT_FOR
        await self._engine.store.write_synced(sessions.add, session, forget_before)
        base = self.public_url and self.public_url.rstrip("/")
        return views.Session(
            token=token,
            portal_url=base and f"{base}/portal/enter?token={token}",
            expires_at=format_time(timeline.as_wall(expires_at)),
        )

    async def revoke_sessions(self, caller: Caller, query: requests.SessionQuery) -> views.Revoked:
        caller.require_operator("revoke sessions")
        store = self._engine.store
        count = await store.write_synced(sessions.revoke, query.workspace_id, query.user_id)
        return views.Revoked(revoked=count)

    async def end_session(self, token: str) -> None:
        await self._engine.store.write_synced(sessions.remove, _digest(token))

    def lane(self, caller: Caller, id: str) -> Lane:
        lane = self._engine.directory.by_id.get(id)
        if lane is None or not caller.sees_lane(lane):
            raise NotFound("no such endpoint")
        return lane

    def spend(self, caller: Caller) -> None:
        """Count an act that makes the daemon send or look something up, for a session."""
        if caller.workspace_id is None:
            return
        now = self._engine.timeline.now()
        rate = self._rates.pop(caller.workspace_id, None) or Rate(COSTLY_ACTS_A_MINUTE)
        self._rates[caller.workspace_id] = rate
        least_recent, its_rate = next(iter(self._rates.items()))
        if its_rate is not rate and its_rate.left(now) == its_rate.limit:
            del self._rates[least_recent]
        if rate.left(now) <= 0:
            raise RateLimited("too many tests, resends, replays or URL checks; wait a minute")
        rate.spend(now)

    def _require_manager(self, role: str) -> None:
        if role not in self._api.manager_roles:
            raise Forbidden("this role may not manage webhooks", hint="See api.manager_roles.")
