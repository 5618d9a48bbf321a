"""Finding out what is wrong with an installation, without changing it or needing the daemon."""

import os
import resource
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from dispatcher.admin.doctor import databases, permissions
from dispatcher.admin.doctor.findings import Finding, fine, from_error, problem, warning
from dispatcher.config import SERVICE_CONFIG, Config, load_config
from dispatcher.egress.pool import tls_context
from dispatcher.engine.engine import descriptor_budget
from dispatcher.engine.startup import configured_profiles, raise_file_limit
from dispatcher.errors import DispatcherError
from dispatcher.manage.access import read_operator_token
from dispatcher.model import Anchor
from dispatcher.outbox.schema import unreadable
from dispatcher.store import files
from dispatcher.wire import Profile


def examine(config_path: Path) -> list[Finding]:
    try:
        config = load_config(config_path)
    except DispatcherError as error:
        return [from_error("config", error)]
    return _Examination(config, config_path).run()


class _Examination:
    """A check that cannot be made is a finding too, and the others go on."""

    def __init__(self, config: Config, config_path: Path) -> None:
        self._config, self._config_path = config, config_path
        self._user = permissions.daemon_user(config)
        self._found: list[Finding] = []
        self._profiles: dict[str, Profile] | None = None
        self._cursor: Anchor | None = None

    def run(self) -> list[Finding]:
        for name, check in [
            ("config", self._check_config),
            ("api", self._check_token),
            ("state", self._check_state),
            ("outbox", self._check_outbox),
            ("disk", self._check_disks),
            ("file limit", self._check_file_limit),
        ]:
            with self._reported_as(name):
                self._found.extend(check())
        return self._found

    @contextmanager
    def _reported_as(self, check: str) -> Iterator[None]:
        try:
            yield
        except DispatcherError as error:
            self._found.append(from_error(check, error))
        except OSError as error:
            message = f"cannot look at {error.filename}: {error.strerror}"
            self._found.append(
                problem(check, message, "Run this as the daemon's user, or with sudo.")
            )

    def _check_config(self) -> Iterator[Finding]:
        self._profiles = configured_profiles(self._config)
        tls_context(self._config.network.ca_file)
        for path in filter(None, (self._config_path, self._config.network.ca_file)):
            if not self._user.may(os.R_OK, path.absolute()):
                cure = "Let that user read it, and enter the folders above it."
                yield problem("config", f"{self._user.name} cannot read {path}", cure)
        yield fine("config", f"{self._config_path} is valid")

    def _check_token(self) -> Iterator[Finding]:
        api = self._config.api
        if api.listen is None:
            return
        credential = self._config_path.with_name("api-token")  # which the unit hands over
        if api.token_file is None and os.path.exists(credential):
            if self._config_path.absolute() != SERVICE_CONFIG:
                message = f"only the systemd unit would hand {credential} to the daemon"
                yield warning("api", message, "For `dispatcher run`, name it in api.token_file.")
            if not os.access(credential, os.R_OK):
                yield fine("api", f"{credential} is there; run with sudo to check it")
                return
            api = msgspec.structs.replace(api, token_file=credential)
        elif (
            api.token_file
            and api.token_file.exists()
            and not self._user.may(os.R_OK, api.token_file)
        ):
            cure = "Let that user read it, or drop api.token_file and use the unit's credential."
            yield problem("api", f"{self._user.name} cannot read {api.token_file}", cure)
        read_operator_token(api)
        if api.token_file and api.token_file.stat().st_mode & 0o004:
            message = f"every user may read the token in {api.token_file}"
            yield warning("api", message, "Take that away with `chmod o-r`, and change the token.")
        else:
            yield fine("api", "the token is usable")

    def _check_state(self) -> Iterator[Finding]:
        path = self._config.state.database
        files.require_state(path)
        yield from permissions.check_state_files(self._config, self._user)
        try:
            found, self._cursor = databases.inspect_state(self._config, self._profiles)
        except sqlite3.Error as error:
            raise files.explain(path, error) or DispatcherError(
                f"cannot read {path}: {error}", hint=files.RESTORE_HINT
            ) from None
        yield from found

    def _check_outbox(self) -> Iterator[Finding]:
        path = self._config.outbox.database
        try:
            found = permissions.check_app_files(self._config, self._user)
            yield from found
            # Opening it as a stranger could cause the very lock-out that was just found.
            if found[0].level == "ok" or os.geteuid() in (0, path.stat().st_uid):
                yield from databases.inspect_outbox(self._config, self._cursor)
        except (OSError, sqlite3.Error) as error:
            cure = "Check outbox.database, and that it is a SQLite file which this user may read."
            yield problem("outbox", unreadable(path, error).message, cure)

    def _check_disks(self) -> Iterator[Finding]:
        folders = (self._config.outbox.database.parent, self._config.state.directory)
        floor = self._config.limits.free_disk_bytes
        cure = "Free some space: trim the outbox, or lower state.retention."
        for folder in {x.stat().st_dev: x for x in folders if os.path.exists(x)}.values():
            free = shutil.disk_usage(folder).free
            message = f"{free >> 20:,} MiB are free under {folder}"
            if free < floor:
                yield problem("disk", f"{message}, less than limits.free_disk_bytes", cure)
            else:
                yield warning("disk", message, cure) if free < 8 * floor else fine("disk", message)

    def _check_file_limit(self) -> Iterator[Finding]:
        raise_file_limit()
        limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        possible, wanted = descriptor_budget(self._config)[0], self._config.delivery.max_in_flight
        message = f"{limit:,} open files allow {possible:,} attempts at once"
        if possible < wanted:
            cure = "Raise it with `ulimit -n` or LimitNOFILE=, or lower delivery.max_in_flight."
            yield warning("file limit", f"{message}, not {wanted:,}", cure)
        else:
            yield fine("file limit", message)
