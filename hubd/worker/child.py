"""A worker process: the only place where a project's code is imported."""

import contextlib
import faulthandler
import fcntl
import gc
import os
import signal
import socket
import sys
from pathlib import Path

from hubd.values import spool
from hubd.worker import capture, functions
from hubd.worker.context import current
from hubd.worker.dispatcher import Dispatcher


def main(channel_fd: str, lifeline_fd: str, spool_folder: str) -> None:
    channel = socket.socket(fileno=int(channel_fd))
    channel.set_inheritable(False)
    _die_with_daemon(int(lifeline_fd))
    _outlast_sigterm()
    with contextlib.suppress(OSError):
        # When the machine runs out of memory, the kernel should pick a worker, not the daemon or Postgres.
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    gc.set_threshold(10_000)  # Making many rows would otherwise set off collection after collection.
    os.register_at_fork(after_in_child=lambda: _become_ordinary(channel))
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # For the Pythons that functions start.
    spool.use(Path(spool_folder))
    capture.install()
    functions.project().install()
    Dispatcher(channel, on_hang_up=lambda: os.killpg(0, signal.SIGKILL)).serve()


def _die_with_daemon(lifeline: int) -> None:
    """Has the kernel kill this process group when the daemon's end of the pipe closes.

    That needs no Python to run, so it works while C code holds the GIL.
    """
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _outlast_sigterm() -> None:
    """systemd signals every process of a service, but the daemon wants running calls to finish."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # Subprocesses would inherit SIG_IGN.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _become_ordinary(channel: socket.socket) -> None:
    """A fork, such as multiprocessing's, must not speak for this worker, and must obey terminate()."""
    channel.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if execution := current.get():
        execution.is_over = True
