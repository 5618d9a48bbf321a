"""Whether the daemon's user can use the files, and leaves them usable by the app."""

import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dispatcher.admin.doctor.findings import Finding, fine, problem, warning
from dispatcher.config import NEVER, Config
from dispatcher.footprint import files_of


class User:
    def __init__(self, uid: int, gid: int) -> None:
        self.uid, self.gid, self.name, self._groups = uid, gid, str(uid), [gid]
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            return
        self.name, self._groups = entry.pw_name, os.getgrouplist(entry.pw_name, entry.pw_gid)

    @classmethod
    def owning(cls, path: Path) -> "User":
        found = path.stat()
        return cls(found.st_uid, found.st_gid)

    def may(self, mode: int, path: Path) -> bool:
        """Root is allowed everything, so it asks the kernel as this user."""
        with self._assumed():
            return os.access(path, mode, effective_ids=True)

    @contextmanager
    def _assumed(self) -> Iterator[None]:
        if os.geteuid() != 0 or self.uid == 0:
            yield
            return
        groups, gid = os.getgroups(), os.getegid()
        os.setgroups(self._groups)
        os.setegid(self._groups[0])
        os.seteuid(self.uid)
        try:
            yield
        finally:
            os.seteuid(0)
            os.setegid(gid)
            os.setgroups(groups)


def daemon_user(config: Config) -> User:
    """Whoever runs this, unless that is root and the state is someone else's."""
    if os.geteuid() == 0 and os.path.exists(config.state.directory):
        return User.owning(config.state.directory)
    return User(os.geteuid(), os.getegid())


def check_app_files(config: Config, user: User) -> list[Finding]:
    database, *side_files = files_of(config.outbox.database)
    folder, app = database.parent, User.owning(database)
    cure = f"Run the daemon as the app's user, {app.name}, and let that user write to {folder}."
    mode = os.R_OK if config.outbox.trim_after == NEVER else os.R_OK | os.W_OK
    found = [
        problem("permissions", f"{user.name} cannot {act} {path}", cure)
        for act, wanted, path in [
            ("read" if mode == os.R_OK else "read and trim", mode, database),
            ("create -wal and -shm files in", os.W_OK | os.X_OK, folder),
            *(("read", os.R_OK, path) for path in side_files if path.exists()),
        ]
        if not user.may(wanted, path)
    ]
    for path in filter(Path.exists, side_files):
        if (owner := User.owning(path)).uid != app.uid and not _is_shared(path, database):
            message = f"{path} belongs to {owner.name}, which can lock out the app ({app.name})"
            fix = f"chown {app.uid}:{app.gid} {shlex.quote(str(path))}"
            found.append(problem("permissions", message, f"Run `{fix}`. Never delete it."))
    inherits_group = folder.stat().st_mode & stat.S_ISGID and _is_shared(folder, database)
    if user.uid not in (0, app.uid) and not inherits_group:
        found.append(
            problem(
                "permissions",
                f"-wal and -shm files made by {user.name} would lock out the app ({app.name})",
                f"Run the daemon as {app.name}; or give both a common group, and make the "
                "database writable by it and its folder setgid.",
            )
        )
    return found or [fine("permissions", f"{user.name} can share {database} with the app")]


def check_state_files(config: Config, user: User) -> Iterator[Finding]:
    directory = config.state.directory
    quoted = shlex.quote(str(directory))
    for path in (directory, *filter(Path.is_file, sorted(directory.iterdir()))):
        if not user.may(os.R_OK | os.W_OK, path):
            fix = f"chown -R {user.name} {quoted} && chmod -R u+rwX {quoted}"
            yield problem("state", f"{user.name} cannot write to {path}", f"Run `{fix}`.")
    if directory.stat().st_mode & 0o077:
        message = f"other users may enter {directory}, which holds the secrets"
        yield warning("state", message, f"Run `chmod 700 {quoted}`.")


def _is_shared(path: Path, database: Path) -> bool:
    """Both are writable by one group."""
    one, other = path.stat(), database.stat()
    return one.st_gid == other.st_gid and bool(one.st_mode & other.st_mode & stat.S_IWGRP)
