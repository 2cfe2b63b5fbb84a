"""The daemon: a hub, its HTTP server, and the signals that stop both."""

import asyncio
import logging
import secrets
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web
from structlog.typing import Processor

from hubd.api.guard import Guard
from hubd.api.listener import Listener
from hubd.api.router import Router
from hubd.api.systemd import Systemd
from hubd.api.tls import Certificate
from hubd.config import Settings
from hubd.errors import HubError, Problem, Unavailable
from hubd.paths import CERT_FILE, TOKEN_FILE, URL_FILE
from hubd.project.package import Package, is_packed
from hubd.project.paths import package_at
from hubd.runtime import audit, collector, deploy, hub
from hubd.runtime.elector import Elector
from hubd.runtime.services import Duty, cancel_all, keep_running
from hubd.store import audit as entries
from hubd.store import nodes
from hubd.values.masking import mask_log_entry

log = structlog.get_logger()
_LAST_ANSWERS_SECONDS = 2


def configure_logging(level: str, form: str) -> None:
    as_text = form == "text" or (form == "auto" and sys.stderr.isatty())
    shared: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    renderer = (
        structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        if as_text
        else structlog.processors.JSONRenderer()
    )
    last: list[Processor] = [structlog.processors.format_exc_info, mask_log_entry, renderer]
    structlog.configure(
        processors=[*shared, *last],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler()
    strip = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(foreign_pre_chain=shared, processors=[strip, *last])
    )
    logging.basicConfig(handlers=[libraries], level=logging.WARNING)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)


async def serve(settings: Settings, projects: Sequence[Path], *, watch: bool) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    systemd = Systemd(settings, stop)
    async with systemd.reporting():
        await systemd.wait_for_database()
        if not stop.is_set():
            await _serve(settings, projects, watch, stop, systemd)


async def _serve(
    settings: Settings, projects: Sequence[Path], watch: bool, stop: asyncio.Event, systemd: Systemd
) -> None:
    systemd.starting("Opening the database and taking up unfinished runs")
    tls = Certificate(settings.tls_cert, settings.tls_key) if settings.tls_cert and settings.tls_key else None
    packages = [package_at(path) for path in projects]
    async with hub.running(settings) as elector:
        token = settings.admin_token or hub.remembered(
            settings.data_dir / TOKEN_FILE, secrets.token_urlsafe(32)
        )
        guard = Guard(elector.services, token)
        runner = web.ServerRunner(web.Server(Router(guard).handle), shutdown_timeout=_LAST_ANSWERS_SECONDS)
        await runner.setup()
        duties = [keep_running(guard.tokens.keep_current), keep_running(guard.refusals.keep_writing)]
        if tls is not None:
            tls.publish(settings.data_dir / CERT_FILE)
            duties.append(keep_running(partial(tls.keep_current, settings.data_dir / CERT_FILE)))
        watchers, listening = [], None
        try:
            listening = await _listen(runner, settings, tls)
            url = elector.node.url = _publish_url(listening, settings)
            await nodes.renew(elector.services.database.pool, elector.node, settings.lease_ttl)
            for path, package in zip(projects, packages, strict=True):
                systemd.starting(f"Deploying {path}")
                await _deploy(elector, path, package, may_fail=watch)
            if watch:
                watchers = [keep_running(_watcher(elector, path)) for path in projects]
            duties.append(keep_running(partial(collector.keep_collecting, elector)))
            guard.started.set()
            log.info("ready", url=url, data_dir=str(settings.data_dir), node=elector.services.database.node)
            systemd.ready(elector)
            await stop.wait()
            log.info("stopping")
        finally:
            systemd.stopping()
            await cancel_all(watchers)
            await hub.drain(elector)
            if listening is not None:
                listening.close()
            await runner.cleanup()
            await cancel_all(duties)
            (settings.data_dir / URL_FILE).unlink(missing_ok=True)
    log.info("stopped")


async def _listen(runner: web.ServerRunner, settings: Settings, tls: Certificate | None) -> asyncio.Server:
    assert runner.server is not None
    try:
        return await Listener(runner.server, settings).start(tls.context if tls else None)
    except OSError as error:
        raise Unavailable(f"Cannot listen on {settings.listen}: {error.strerror}") from None


def _publish_url(listening: asyncio.Server, settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    scheme, port = "https" if settings.tls_cert else "http", listening.sockets[0].getsockname()[1]
    url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    (settings.data_dir / URL_FILE).write_text(f"{url}\n")
    return url


async def _deploy(elector: Elector, path: Path, package: Package | None, *, may_fail: bool) -> None:
    try:
        package = package or await asyncio.to_thread(package_at, path)
        deployed = await deploy.upload(elector, package, activate=True)
    except HubError as error:
        if not may_fail:
            raise
        for problem in error.problems or [Problem(error.message)]:
            log.error("not deployed", path=str(path), problem=str(problem))
    else:
        log.info("deployed", project=deployed.project, version=deployed.version)
        entry = entries.Entry("hubd serve", None, None, "package.upload", status=200)
        details = {**asdict(deployed), "digest": package.digest}
        await entries.add(elector.services.database.pool, audit.about(entry, details))


def _watcher(elector: Elector, path: Path) -> Duty:
    async def redeploy_on_save() -> None:
        from watchfiles import awatch

        root = path.resolve()
        # Also once when the watch has begun, for a save that came while the hub was starting.
        watching = awatch(
            root,
            watch_filter=lambda _, file: is_packed(root, Path(file)),
            rust_timeout=500,
            yield_on_timeout=True,
        )
        first = True
        async for changes in watching:
            if changes or first:
                await _deploy(elector, path, None, may_fail=True)
            first = False

    return redeploy_on_save
