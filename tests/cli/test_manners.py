"""What holds for every command: its options, its failures and its output."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from dispatcher.cli import main, output
from tests.cli.shell import answer, commands, printed, refusal, terminal
from tests.support.site import COMMAND

WITHOUT_THE_DAEMON = {"init", "run", "demo", "doctor", "backup"}
NEEDED_OPTIONS = {
    "endpoint add": ["--workspace=acme"],
    "endpoint update": ["--ordered"],
    "endpoint replay": ["--since=1h"],
    "delivery list": ["--workspace=acme"],
    "event show": ["1"],
    "workspace set": ["--endpoint-limit=1"],
}
NOBODY = 65534
HOSTILE = "[bold red]:fire:[/] \x1b]0;title\x07\x1b[2J\x9b31m\r\u202egnp"


def invoke(site, *words):
    return CliRunner().invoke(main, ["--config", str(site.config_file), *words], input="{}")


async def test_every_command_that_needs_the_daemon_says_in_one_line_how_to_start_it(site):
    site.init()
    for name, command in commands():
        if name not in WITHOUT_THE_DAEMON:
            arguments = [
                "-" for x in command.params if isinstance(x, click.Argument) and x.required
            ]
            ran = invoke(site, *name.split(), *arguments, *NEEDED_OPTIONS.get(name, ()))
            assert (ran.exit_code, ran.stdout) == (1, ""), (name, ran.output)
            (line,) = ran.stderr.splitlines()
            assert "not running" in line and "dispatcher run" in line, name


async def test_another_users_state_is_refused_with_the_cure(site):
    site.init()
    site.folder.chmod(0o755)
    site.config_file.chmod(0o644)
    assert "not running" in invoke(site, "endpoint", "list").stderr  # loads all that it needs
    site.state.chmod(0)
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        ran = invoke(site, "endpoint", "list")
    finally:
        os.seteuid(user)
        site.state.chmod(0o700)
    assert ran.exit_code == 1 and "Permission denied" in ran.stderr and "sudo" in ran.stderr


async def test_a_socket_left_by_a_crash_means_not_running(site):
    site.init()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(site.state / "control.sock"))
    assert "not running" in await refusal(site, "endpoint", "list")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("endpoint add https://a.test", "--workspace"),
        ("endpoint add https://a.test -w acme --secret whsec_x", "--secret-file"),
        ("endpoint add https://a.test -w acme --secret-file nowhere", "nowhere"),
        ("endpoint add https://a.test -w acme --secret-file /dev/null", "nothing to read"),
        ("endpoint add https://a.test -w acme --headers-file -", "Name: value"),
        ("endpoint add https://a.test -w acme --filter priority=HIGH", "JSON"),
        ("endpoint update wh_1 --ordered --filter null", "JSON"),
        ("endpoint list --workspace=", "empty"),
        ("endpoint list --limit 0", "--limit"),
        ("endpoint update wh_1", "at least one"),
        ("endpoint update wh_1 --concurrency 2 --unset concurrency", "both"),
        ("endpoint rotate wh_1 --grace soon", "duration"),
        ("endpoint replay wh_1 --since 01/02/2026", "not a time"),
        ("endpoint replay wh_1", "--since"),
        ("endpoint replay wh_1 --cancel --since 1h", "no other"),
        ("backup -", "standard output"),
        ("event list --since 3days", "not a time"),
        ("event show", "either"),
        ("delivery list", "either"),
        ("demo --events 1 --stay", "not both"),
    ],
)
async def test_wrong_usage_exits_2_and_names_the_cause(site, words, cause):
    ran = invoke(site, *words.split())
    assert ran.exit_code == 2 and cause in ran.stderr, ran.output


async def test_a_bad_header_line_is_named_by_its_number_and_not_quoted(site):
    words = ["endpoint", "update", "wh_1", "--headers-file", "-"]
    for lines, problem in (("\nA: 1\r\nhunter2", "line 3 is not"), ("A: 1\rA: hunter2", "line 2")):
        said = await refusal(site, *words, input=lines, code=2)
        assert problem in said and "hunter2" not in said


async def test_a_value_too_long_to_send_is_called_so(site):
    await site.start()
    for words in (("endpoint", "show", "x" * 9000), ("event", "list", "--contains", "é" * 1500)):
        assert "too long" in await refusal(site, *words)
    assert "no such" in await refusal(site, "endpoint", "show", "x" * 7980)


async def test_ids_cannot_reach_another_route(site, receiver):
    await site.start()
    endpoint = await site.add_endpoint(receiver)
    for id in ("../workspaces/acme", f"{endpoint['id']}?"):
        assert "no such" in await refusal(site, "endpoint", "remove", id, "--yes")
    assert "UTF-8" in await refusal(site, "endpoint", "show", "\udcff")
    await site.endpoint(endpoint)


async def test_the_config_is_named_before_or_after_the_command_or_by_the_environment(site):
    await site.start()
    site.config_file.rename(site.folder / "other.toml")
    assert "dispatcher.toml" in await refusal(site, "endpoint", "list")
    for words, config in (
        ("--config other.toml --json endpoint list", "wrong.toml"),
        ("endpoint list --config other.toml --json", "wrong.toml"),
        ("endpoint --json list", "other.toml"),
    ):
        listed = await printed(site, *words.split(), env={"DISPATCHER_CONFIG": config})
        assert json.loads(listed) == {"items": [], "more": False}


async def test_run_refuses_a_missing_state_and_names_the_file_of_a_bad_profile(site):
    assert "dispatcher init" in await refusal(site, "run")
    site.init()
    site.configure(profiles={"mine": {"extends": "nothing"}})
    assert "dispatcher.toml: profiles.mine" in await refusal(site, "run")


async def test_dev_allows_http_on_loopback_under_a_banner(site):
    site.configure(network={"allow": []})
    receiver = await site.receiver(ca=None)
    await site.spawn(options=["--dev"])
    assert "DEVELOPMENT MODE" in site.logs[0]["event"]
    await site.add_endpoint(receiver, host="localhost")
    site.publish()
    await receiver.wait_for(1)


async def test_other_peoples_text_stays_text_on_a_terminal(site, receiver):
    await site.start()
    receiver.respond = lambda request: (500, {}, HOSTILE)
    endpoint = await site.add_endpoint(receiver, description=HOSTILE)
    site.publish(type="[/bold]", data='{"a":\r"\x9b2J\u202e"}', id="e1")
    (delivery,) = await site.wait_for_deliveries(endpoint, attempts=1)
    for words in (
        f"endpoint show {endpoint['id']}",
        f"delivery show {delivery['id']}",
        "event show e1",
    ):
        async with terminal(site.folder, *words.split()) as person:
            assert await person.status() == 0
            shown = re.sub(r"\x1b\[[0-9;]*m|\r\n", "", person.screen)
        assert shown.isprintable() and "[bold" in shown
    assert (await answer(site, "endpoint", "show", endpoint["id"]))["description"] == HOSTILE


def test_tables_in_a_pipe_keep_each_row_on_one_line(capsys):
    output.print_table(("id", "text"), [("1", "word " * 100 + "\nend"), ("22", None)])
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["ID  TEXT", "1   " + "word " * 100 + "\\nend", "22  -"]


async def test_a_closed_pipe_ends_quietly(site):
    await site.start()
    reader, writer = os.pipe()
    os.close(reader)
    process = await asyncio.create_subprocess_exec(
        COMMAND, "endpoint", "list", cwd=site.folder, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (await process.communicate())[1] == b""


async def test_ctrl_c_and_a_daemon_that_dies_leave_no_traceback(site, receiver):
    await site.spawn()
    receiver.respond = lambda request: asyncio.Event().wait()
    first, second = [await site.add_endpoint(receiver) for _ in range(2)]
    async with terminal(site.folder, "endpoint", "test", first["id"]) as person:
        await receiver.wait_for(1, 60)
        person.interrupt()
        assert (await person.status(), person.screen) == (130, "")
    waiting = asyncio.create_task(refusal(site, "endpoint", "test", second["id"]))
    await receiver.wait_for(2, 60)
    await site.kill()
    assert "did not answer" in await waiting


@pytest.mark.parametrize(("options", "draws"), [(["--json"], False), ([], True)])
async def test_a_client_command_loads_none_of_the_daemon(site, receiver, options, draws):
    await site.start()
    await site.add_endpoint(receiver)
    words = [sys.executable, "-X", "importtime", "-m", "dispatcher", "endpoint", "list", *options]
    ran = await asyncio.to_thread(
        subprocess.run, words, cwd=site.folder, capture_output=True, text=True, check=True
    )
    loaded = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert not loaded & {"aiohttp", "asyncio", "structlog", "dispatcher.engine"}
    assert ("rich" in loaded) == draws


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a socket's path has a limit")
async def test_the_state_may_lie_deeper_than_a_sockets_path_can_say(site):
    site.state = site.folder / ("deep" * 40) / "state"
    site.configure(state={"directory": str(site.state)})
    await site.spawn()
    assert (site.state / "control.sock").stat().st_mode & 0o777 == 0o600
    assert (await site.command("endpoint", "list")).code == 0
    assert (await site.command("doctor")).code == 0
    assert await site.stop() == 0
    assert site.logs[-1]["event"] == "stopped"
    assert not (site.state / "control.sock").exists()
    assert "not running" in (await site.command("endpoint", "list")).err
