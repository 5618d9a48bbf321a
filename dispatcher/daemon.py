"""Builds the parts, starts them, and stops them."""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog
import uvloop
from aiohttp import web

from dispatcher import systemd
from dispatcher.clock import Clock
from dispatcher.config import Address, Config
from dispatcher.engine.engine import Engine, open_engine
from dispatcher.engine.startup import configured_profiles, raise_file_limit
from dispatcher.errors import Forbidden, Unavailable
from dispatcher.manage import Manager
from dispatcher.manage.access import read_operator_token
from dispatcher.memory import keep_heap_trimmed
from dispatcher.sockets import socket_address
from dispatcher.web.api import api_application
from dispatcher.web.ops import ops_application

log = structlog.get_logger()

_FIRST_LOOK_SECONDS = 1


class Daemon:
    """A running daemon, and the addresses that it was given."""

    def __init__(self, engine: Engine, manager: Manager, ops: Address, api: Address | None) -> None:
        self.engine, self.manager, self.ops_address, self.api_address = engine, manager, ops, api


@asynccontextmanager
async def open_daemon(config: Config, clock: Clock) -> AsyncIterator[Daemon]:
    """Leaving it cuts off the attempts in flight: call ``engine.sender.finish`` first."""
    profiles, token = configured_profiles(config), read_operator_token(config.api)
    async with AsyncExitStack() as stack:
        engine = await stack.enter_async_context(open_engine(config, profiles, clock))
        manager = Manager(engine, token)

        async def serve(app: web.Application, listener: socket.socket) -> None:
            stack.enter_context(listener)
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listener).start()

        control = stack.enter_context(_listen_privately(config.state.control_socket))
        await serve(api_application(manager, trusted=True), control)
        api_address = None
        if config.api.listen is not None:
            listener, api_address = _listen("api.listen", config.api.listen)
            manager.access.public_url = config.api.public_url or f"http://{api_address}"
            await serve(_public_application(manager), listener)
        listener, ops_address = _listen("ops.listen", config.ops.listen)
        await serve(ops_application(manager), listener)
        engine.start()
        stack.push_async_callback(engine.sender.abandon)  # so that no request waits on a test
        await stack.enter_async_context(_alongside(engine, manager.monitor.run()))
        with suppress(TimeoutError):  # so that whoever waits for the start finds it healthy
            await asyncio.wait_for(engine.health.outbox_checked.wait(), _FIRST_LOOK_SECONDS)
        yield Daemon(engine, manager, ops_address, api_address)


def run(config: Config) -> None:
    """Run in the foreground until SIGTERM or SIGINT."""
    _refuse_to_lock_the_service_out(config.state.database)
    os.umask(0o077)  # SQLite gives the app's -wal and -shm the mode of its database regardless
    raise_file_limit()
    uvloop.run(_run(config))


async def _run(config: Config) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    async with AsyncExitStack() as stack:
        daemon = await stack.enter_async_context(open_daemon(config, Clock()))
        engine = daemon.engine
        # All that is loaded stays for good, and the collector need not walk it again and again.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        api = daemon.api_address and str(daemon.api_address)
        endpoints = len(engine.directory.lanes)
        log.info("running", ops=str(daemon.ops_address), api=api, endpoints=endpoints)
        systemd.notify("READY=1")
        watchdog = systemd.feed_watchdog(engine.stalled_part)
        await stack.enter_async_context(_alongside(engine, watchdog))
        await stack.enter_async_context(_alongside(engine, keep_heap_trimmed()))
        await _first_of(engine, asyncio.create_task(signals.get()))
        systemd.notify("STOPPING=1")
        log.info("stopping", in_flight=sum(x.in_flight for x in engine.directory.lanes.values()))
        await _first_of(
            engine,
            asyncio.create_task(engine.sender.finish()),
            asyncio.create_task(signals.get()),
            asyncio.create_task(asyncio.sleep(config.delivery.stop_timeout / 1000)),
        )
    log.info("stopped")


async def _first_of(engine: Engine, *tasks: asyncio.Task[None]) -> None:
    """Wait for one of the tasks. A part of the engine that dies takes the process with it."""
    endings: list[asyncio.Future[Any]] = [engine.crashed, *tasks]
    await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
    for task in tasks:
        task.cancel()
    if engine.crashed.done():
        raise engine.crashed.result()


@asynccontextmanager
async def _alongside(engine: Engine, work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run a task for the length of the block. Its death is a crash, like that of any other part."""
    task = engine.spawn(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def _refuse_to_lock_the_service_out(state: Path) -> None:
    if os.geteuid() == 0 and state.exists() and (owner := state.stat().st_uid):
        raise Forbidden(
            f"{state} belongs to user {owner}, who could not use the files that root would leave",
            code="wrong_user",
            hint=f"Use `systemctl start dispatcher`, or `sudo -u '#{owner}' dispatcher run`.",
        )


def _public_application(manager: Manager) -> web.Application:
    from dispatcher.web.portal import add_portal  # a daemon with no API does without Jinja2

    app = api_application(manager, trusted=False)
    add_portal(app, manager)
    return app


def _listen(setting: str, address: Address) -> tuple[socket.socket, Address]:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise Unavailable(
            f"cannot listen on {address}: {os.strerror(error.errno or 0)}",
            hint=f"Choose another address in {setting}.",
        ) from None
    bound = Address(str(address))
    bound.port = listener.getsockname()[1]
    return listener, bound


@contextmanager
def _listen_privately(path: Path) -> Iterator[socket.socket]:
    with ExitStack() as stack:
        try:
            # Held to the end, since the event loop looks the socket up again by its address.
            address = stack.enter_context(socket_address(path))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            path.unlink(missing_ok=True)  # left by a crash, since the directory's lock is ours
            listener.bind(address)
            stack.callback(path.unlink, missing_ok=True)
            path.chmod(0o600)  # before it listens, so nobody can have connected
        except OSError as error:
            raise Unavailable(
                f"cannot make the control socket {path}: {error.strerror or error}",
                hint="Check that the daemon's user can write to state.directory.",
            ) from None
        yield listener
