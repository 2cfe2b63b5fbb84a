"""Install and start the systems that hubd is compared with, outside the repository and on loopback."""

import asyncio
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

from harness import CACHE, HERE, Endpoint, Server, free_port, require, scratch, serving

from hubd.store.private import PrivatePostgres

DBOS_VERSION = "3.9.0"
RESTATE_VERSION = "1.8.1"
RESTATE_SDK = ("restate-sdk==1.5.5", "granian==3.0.0")

RESTATE_CONFIG = """\
disable-telemetry = true
listen-mode = "tcp"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {node}
admin.bind-port = {admin}
ingress.bind-port = {ingress}
"""


@dataclass(frozen=True)
class Contender:
    """A running system. `chain(n)` is its call that runs n durable steps."""

    name: str
    servers: Sequence[Server]
    chain: Callable[[int], Endpoint]


def _installed_once(name: str, commands: Callable[[Path], list[list[str | Path]]]) -> Path:
    folder = CACHE / name
    if not (folder / ".complete").exists():
        print(f"Installing {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for command in commands(folder):
            subprocess.run(command, check=True, stdout=sys.stderr)
        (folder / ".complete").touch()
    return folder


def _python_with(*packages: str) -> Path:
    def commands(folder: Path) -> list[list[str | Path]]:
        if uv := shutil.which("uv"):
            create = [uv, "venv", "--quiet", "--python", sys.executable, folder]
            return [create, [uv, "pip", "install", "--quiet", "--python", folder, *packages]]
        return [[sys.executable, "-m", "venv", folder], [folder / "bin/pip", "install", "--quiet", *packages]]

    # All the systems must run on the same build of Python.
    build = crc32(f"{sys.base_prefix} {sys.version}".encode())
    return _installed_once(f"{packages[0].replace('==', '-')}-{build:08x}", commands) / "bin/python"


def _restate_server() -> Path:
    processor = "x64" if platform.machine() == "x86_64" else "arm64"
    package = f"@restatedev/restate-server-{sys.platform}-{processor}"
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"]
    folder = _installed_once(
        f"restate-server-{RESTATE_VERSION}",
        lambda into: [
            [require("npm"), "install", *options, "--prefix", into, f"{package}@{RESTATE_VERSION}"]
        ],
    )
    return folder / "node_modules" / package / "bin/restate-server"


def _chain_at(url: str) -> Callable[[int], Endpoint]:
    return lambda steps: Endpoint(url, {"x": 0, "steps": steps}, result=steps)


@contextmanager
def dbos() -> Iterator[Contender]:
    """On the same Postgres as hubd's, with the same tuning."""
    python = _python_with(f"dbos=={DBOS_VERSION}", "aiohttp", "uvloop")
    with scratch() as folder:
        postgres, port = PrivatePostgres(folder), free_port()
        command = [python, HERE / "services/dbos_chain.py", asyncio.run(postgres.start()), str(port)]
        try:
            with serving(command, folder / "dbos.log") as server:
                chain = _chain_at(f"http://127.0.0.1:{port}/chain")
                server.when_ready("POST", chain(1).url, chain(1).body)
                yield Contender(f"DBOS {DBOS_VERSION}", [server], chain)
        finally:
            asyncio.run(postgres.stop())


@contextmanager
def restate() -> Iterator[Contender]:
    """The server keeps its own log on disk, and calls the service over HTTP/2."""
    program, python = _restate_server(), _python_with(*RESTATE_SDK, "uvloop")
    ports = {name: free_port() for name in ("node", "admin", "ingress", "service")}
    urls = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    granian = [python, "-m", "granian", "--interface=asginl", "--http=2", "--host=127.0.0.1"]
    granian += [f"--port={ports['service']}", f"--working-dir={HERE / 'services'}", "restate_chain:app"]
    with scratch() as folder:
        config = folder / "restate.toml"
        config.write_text(RESTATE_CONFIG.format(**ports))
        with (
            serving(granian, folder / "granian.log") as service,
            serving([program, "--config-file", config], folder / "restate.log") as server,
        ):
            server.when_ready("GET", f"{urls['admin']}/health")
            service.when_ready("POST", f"{urls['admin']}/deployments", {"uri": urls["service"]})
            chain = _chain_at(f"{urls['ingress']}/chain/count_up")
            server.when_ready("POST", chain(1).url, chain(1).body)
            yield Contender(f"Restate {RESTATE_VERSION}", [server, service], chain)
