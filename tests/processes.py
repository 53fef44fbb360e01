"""Other processes for the tests, forked from one that has done the slow imports."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

import jax

from bbjax.main import main

HUNG_SECONDS = 600  # Only a guard against a hang, so it allows for a slow machine.

# The server is a new interpreter that computes nothing, so each child starts JAX for itself.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["bbjax.main", "bbjax.cli.commands", "bbjax.api.training", "scipy.optimize", "pytest"]
)


def _run(code, arguments, environment, log):
    os.environ.update(environment)
    with open(log, "ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv[1:] = arguments
    try:
        exec(code, {"jax": jax, "main": main})
    finally:
        jax.distributed.shutdown()  # As at a normal exit, which a forked process skips.


class Process:
    """Runs a command, or other code, in the working folder. Leaving a `with` block kills it."""

    def __init__(self, *arguments, code="raise SystemExit(main())"):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        given = code, [str(argument) for argument in arguments], dict(os.environ), self._log.name
        self._process = FORKS.Process(target=_run, args=given, daemon=True)
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    @property
    def printed(self):
        return Path(self._log.name).read_text(encoding="utf-8")

    def send(self, *signals):
        for number in signals:
            os.kill(self._process.pid, number)

    def run_until(self, condition):
        while not condition():
            assert self._process.is_alive(), self.printed
            self._process.join(0.005)

    def finish(self, status=0):
        """Waits for that exit status, and returns all that the process printed."""
        with self:
            self._process.join(HUNG_SECONDS)
        assert self._process.exitcode == status, self.printed
        return self.printed
