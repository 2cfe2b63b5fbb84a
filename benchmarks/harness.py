"""What the benchmarks share: servers that clean up after themselves, a hub, load from wrk, and tables."""

import asyncio
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from hubd.paths import cache_dir

HERE = Path(__file__).resolve().parent
CACHE = cache_dir() / "benchmarks"

Files = Mapping[str, str | bytes]

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchmarkError(Exception):
    """A figure could not be measured, or would not be true."""


def require(program: str) -> str:
    if path := shutil.which(program):
        return path
    raise BenchmarkError(f"This benchmark needs {program}; install it with the system's package manager")


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError("gave up waiting")
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on a real disk: /tmp is often memory, where fsync costs nothing."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def request(method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Any:
    """Send bytes as they are and anything else as JSON. Return the reply's JSON, or else its bytes."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", **(headers or {})}
    try:
        with _direct.open(urllib.request.Request(url, data, headers, method=method), timeout=600) as reply:
            return json.load(reply) if reply.headers.get_content_subtype() == "json" else reply.read()
    except urllib.error.HTTPError as error:
        raise BenchmarkError(f"{method} {url} gave {error.code}: {error.read()[:2000]!r}") from None


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    log: Path

    def when_ready(self, method: str, url: str, body: Any = None) -> Any:
        """Repeat a request until it succeeds."""
        deadline = time.monotonic() + 120
        while True:
            try:
                return request(method, url, body)
            except (OSError, BenchmarkError) as error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    log = self.log.read_text(errors="replace")[-4000:]
                    raise BenchmarkError(f"{self.log.stem} did not start ({error}):\n{log}") from None
            time.sleep(0.05)

    def family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def memory(self) -> int:
        """Resident bytes of the server and its children, without Postgres."""
        total = 0
        for member in self.family():
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss if member.name() != "postgres" else 0
        return total


@contextmanager
def serving(command: Sequence[str | Path], log: Path) -> Iterator[Server]:
    # The caller's own settings must not turn a default server into another one.
    prefixes = ("HUBD_", "DBOS", "RESTATE_", "GRANIAN_", "OTEL_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=log.parent, env=env)
    server = Server(process, log)
    try:
        yield server
    finally:
        if process.poll() is None:
            family = server.family()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@dataclass(frozen=True)
class Endpoint:
    """A POST to repeat, and the `result` that each reply must hold."""

    url: str
    body: Any
    result: int
    headers: Mapping[str, str] = field(default_factory=dict)
    # The name of a header that differs in each request.
    fresh: str | None = None

    def check(self) -> None:
        reply = request("POST", self.url, self.body, self.headers)
        if reply["result"] != self.result:
            raise BenchmarkError(f"{self.url} should give {self.result}, but gave {reply}")


@dataclass(frozen=True)
class Load:
    per_second: float
    median_ms: float


def load(endpoint: Endpoint, callers: int, seconds: int) -> Load:
    """Keep callers busy with wrk. One wrong or missing reply fails the benchmark."""
    command = [require("wrk"), "-t1", f"-c{callers}", f"-d{seconds}s", "--timeout=60s"]
    for name, value in {"Content-Type": "application/json", **endpoint.headers}.items():
        command += ["-H", f"{name}: {value}"]
    command += ["-s", str(HERE / "post.lua"), endpoint.url, json.dumps(endpoint.body), str(endpoint.result)]
    command += [endpoint.fresh] if endpoint.fresh else []
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    totals = json.loads(printed.splitlines()[-1])
    if totals["wrong"] or totals["lost"] or not totals["replies"]:
        raise BenchmarkError(f"{endpoint.url} gave wrong replies, or none:\n{printed}")
    # Also lets the runs that wrk hung up on end before the next measurement.
    endpoint.check()
    return Load(totals["replies"] / totals["seconds"], totals["median_ms"])


@dataclass(frozen=True)
class Hub:
    server: Server
    url: str
    data_dir: Path
    headers: Mapping[str, str]

    def request(self, method: str, path: str, body: Any = None) -> Any:
        return request(method, self.url + path, body, self.headers)

    def deploy(self, files: Files) -> Any:
        package = io.BytesIO()
        with zipfile.ZipFile(package, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        headers = {**self.headers, "Content-Type": "application/zip"}
        return request("POST", f"{self.url}/v1/packages", package.getvalue(), headers)

    @property
    def socket_folder(self) -> str:
        return str(next(self.data_dir.glob("*/.s.PGSQL.5432")).parent)

    def psql(self, command: str) -> str:
        """On the hub's own Postgres, so that the settings and the disk are the same."""
        program = [require("psql"), "-XqAt", "-h", self.socket_folder, "-p", "5432", "-U", "hubd", "postgres"]
        return subprocess.run([*program, "-c", command], check=True, stdout=subprocess.PIPE, text=True).stdout

    def call_url(self, project: str, flow: str) -> str:
        return f"{self.url}/v1/projects/{project}/flows/{flow}/call"

    def call(self, project: str, flow: str, params: Any = None, wait: str = "5m") -> Any:
        """The whole reply: `id`, `status`, `result` and `error`."""
        return request("POST", f"{self.call_url(project, flow)}?wait={wait}", params or {}, self.headers)


def write_files(folder: Path, files: Files) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


@contextmanager
def hub_in(data_dir: Path, *arguments: str | Path) -> Iterator[Hub]:
    address = f"127.0.0.1:{free_port()}"
    command = [Path(sys.executable).with_name("hubd"), "serve", "--data-dir", data_dir, "--listen", address]
    with serving([*command, *arguments], data_dir.with_suffix(".log")) as server:
        server.when_ready("GET", f"http://{address}/readyz")
        token = (data_dir / "admin.token").read_text().strip()
        yield Hub(server, f"http://{address}", data_dir, {"Authorization": f"Bearer {token}"})


@contextmanager
def running_hub(*projects: Files, flags: Sequence[str] = ()) -> Iterator[Hub]:
    """A new hub with default settings, and with these projects live."""
    with scratch() as folder:
        paths = [write_files(folder / f"project{n}", files) for n, files in enumerate(projects)]
        with hub_in(folder / "data", *flags, *paths) as hub:
            yield hub


def start_runs(hub: Hub, project: str, flow: str, count: int) -> None:
    """Without waiting for them to end."""
    url, turns = f"{hub.call_url(project, flow)}?wait=0", iter(range(count))

    async def caller(session: aiohttp.ClientSession) -> None:
        for _ in turns:
            async with session.post(url) as reply:
                await reply.read()

    async def callers() -> None:
        async with aiohttp.ClientSession(headers=dict(hub.headers), raise_for_status=True) as session:
            await asyncio.gather(*(caller(session) for _ in range(32)))

    asyncio.run(callers())


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """In Markdown, ready for the docs."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
