"""The commands, and how a run ends. Each imports what it needs, so that the others start fast."""

import atexit
import gc
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from sgm_jax.cli import studies, tables
from sgm_jax.cli.options import say
from sgm_jax.io.messages import with_flags

REFUSED, INTERRUPTED = 1, 130
# The seconds that an interrupted command has to tidy up.
GRACE = 1.0

app = typer.Typer(
    help="Sparse Gaussian graphical models by the simple graph maker.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (tables.fit, tables.compare, studies.simulate, studies.classify):
    app.command()(command)


@contextmanager
def _ending_on_interrupt() -> Iterator[None]:
    """After Ctrl-C, do not wait for a compiler or a solver: neither can be interrupted."""
    signals, wakeup = socket.socketpair()

    def watch() -> None:
        with signals:
            while (number := signals.recv(1)) and number[0] != signal.SIGINT:
                pass
        if number:
            time.sleep(GRACE)
            os._exit(INTERRUPTED)

    # Python runs its handlers only in the main thread, but it writes to this socket at once.
    wakeup.setblocking(False)
    before = signal.set_wakeup_fd(wakeup.fileno())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            say("interrupted")
            os._exit(INTERRUPTED)
        raise
    finally:
        signal.set_wakeup_fd(before)
        wakeup.close()


def _show_warning(message: Any, *_: Any) -> None:
    for line in str(message).splitlines():
        say(f"warning: {line}")


def main() -> None:
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    # Collecting the libraries' objects on the way out would take a tenth of a small fit's time.
    atexit.register(gc.freeze)
    try:
        with _ending_on_interrupt():
            app(prog_name="sgm-jax")
    except (ValueError, OSError) as error:
        say(f"error: {with_flags(str(error))}")
        sys.exit(REFUSED)
