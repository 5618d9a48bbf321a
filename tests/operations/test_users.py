"""The daemon as an unprivileged user, beside an app and an operator with sudo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dispatcher.admin.doctor import examine
from tests.operations.helpers import INSERT, findings
from tests.support.tools import require_program

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or sys.platform != "linux", reason="changing user needs root, on Linux"
)

APP, OTHER = 54321, 54322
AS_APP = (sys.executable, str(Path(__file__).with_name("as_user.py")), str(APP))


@pytest.fixture
async def site(site):
    site.init()
    site.app.close()
    for path in (site.folder, *site.folder.rglob("*")):
        os.chown(path, APP, APP)
    return site


def run_app(site):
    """One short-lived process, so that the daemon is often the first to open the database."""
    words = [require_program("sqlite3"), "-init", "/dev/null", "-cmd", ".timeout 30000"]
    words += [site.database, INSERT.replace("?", "1")]
    subprocess.run(words, user=APP, group=APP, extra_groups=[], check=True, capture_output=True)


def owners(site):
    return {path.stat().st_uid for path in site.folder.rglob("*")}


async def test_nobody_locks_anybody_out(site, receiver, tmp_path):
    site.database.chmod(0o664)
    process = await site.spawn(*AS_APP)
    assert f"Uid:\t{APP}\t{APP}" in Path(f"/proc/{process.pid}/status").read_text()
    assert Path(f"{site.database}-shm").stat().st_mode & 0o777 == 0o664
    await site.add_endpoint(receiver)
    run_app(site)
    run_app(site)
    await receiver.wait_for(2, 30)
    for words in (["outbox", "trim"], ["backup", tmp_path / "running.db"]):
        ran = await site.command(*words)
        assert ran.code == 0, ran.err
    assert await site.stop() == 0

    run_app(site)
    assert (await site.command("backup", tmp_path / "stopped.db")).code == 0
    assert not [each for each in await findings(site) if each["level"] == "problem"]
    refused = await site.command("run")
    assert (refused.code, "sudo -u" in refused.err) == (1, True)
    assert owners(site) == {APP}
    await site.spawn(*AS_APP)
    await receiver.wait_for(3, 30)


def problems(site):
    return "\n".join(x.message for x in examine(site.config_file) if x.level == "problem")


async def test_the_doctor_judges_permissions_as_the_daemons_user(site):
    assert not problems(site)
    os.chown(site.state / "state.db", 0, 0)
    assert f"{APP} cannot write to {site.state}/state.db" in problems(site)

    for path in (site.state, *site.state.iterdir()):
        os.chown(path, OTHER, APP)
    site.folder.chmod(0o775)
    site.database.chmod(0o664)
    assert f"made by {OTHER} would lock out the app" in problems(site)
    site.folder.chmod(0o2775)
    assert not problems(site)

    Path(f"{site.database}-shm").touch(0o600)
    assert "-shm belongs to root" in problems(site)


async def test_the_apps_user_can_replace_a_backup_that_root_made(site):
    target = site.folder / "backup.db"
    assert (await site.command("backup", target)).code == 0
    first = target.stat()
    assert (first.st_uid, first.st_gid, first.st_mode & 0o777) == (APP, APP, 0o600)
    subprocess.run([*AS_APP, "dispatcher", "backup", target], cwd=site.folder, check=True)
    assert target.stat().st_ino != first.st_ino
