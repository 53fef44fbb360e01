"""Simulated devices, and two processes on this machine, against one device."""

import os
import signal
import socket
import subprocess
import time

import pytest

import bbjax
from tests.helpers import (
    BBJAX,
    HUNG_SECONDS,
    TINY,
    assert_close,
    flags,
    in_new_process,
    results,
    rows,
)

FOUR = flags(train={"batch_size": 4})
# It draws noise and keeps running statistics, so no device can work alone.
SAMPLER = ["--config=dtsbn:smoke", *(flag for flag in TINY if ".data." in flag or ".eval." in flag)]
SAMPLER += flags(train={"context": 4, "horizon": 4, "accumulate": 2})


def on_devices(count, *arguments):
    return in_new_process(*arguments, env=os.environ | {"JAX_NUM_CPU_DEVICES": str(count)})


def two_processes(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
    commands = (
        [*BBJAX, *arguments, *shared, f"--process-id={number}", "--noreport"] for number in (0, 1)
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return [subprocess.Popen(command, **pipes) for command in commands]


def assert_same_run(found, expected):
    assert_close(bbjax.load(found).variables, bbjax.load(expected).variables, 1e-3)
    assert [row["step"] for row in rows(found)] == [row["step"] for row in rows(expected)]
    assert rows(found)[-1]["loss"] == pytest.approx(rows(expected)[-1]["loss"], rel=1e-3)


@pytest.mark.parametrize("run", [TINY, SAMPLER], ids=["convlstm", "dtsbn"])
def test_two_devices_learn_what_one_does_and_one_resumes_it(run, cli, tmp_path):
    cli(*run, *FOUR, "--workdir=one", "--config.train.steps=18", "--config.train.decay_fraction=0")
    shared = [*run, *FOUR, "--workdir=two", "--config.train.decay_fraction=0"]
    done = on_devices(2, *shared, "--config.train.feed=device")
    assert done.returncode == 0, done.stderr
    assert results(tmp_path / "two")["devices"] == 2
    assert "from step 12" in cli(*shared, "--config.train.steps=18").err
    assert_same_run(tmp_path / "two", tmp_path / "one")


def test_a_batch_that_does_not_divide_is_refused(tmp_path):
    done = on_devices(4, *TINY, f"--workdir={tmp_path / 'run'}")
    assert done.stderr == (
        "error: train.batch_size (2) must be a multiple of the number of devices (4)\n"
    )
    assert not (tmp_path / "run").exists()


def test_two_processes_resume_one_devices_run_stop_together_and_finish_it(cli, tmp_path):
    run = [*TINY, *flags(train={"checkpoint_every": 100, "log_every": 10})]
    cli(*run, "--workdir=one", "--config.train.steps=200")
    cli(*run, "--workdir=two", "--config.train.steps=100")
    first, second = two_processes(*run, "--workdir=two", "--config.train.steps=200")
    while len(rows(tmp_path / "two")) < 11:
        assert first.poll() is None, first.stdout.read()
        time.sleep(0.002)
    second.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in first.communicate(timeout=HUNG_SECONDS)[0]
    second.communicate(timeout=HUNG_SECONDS)
    assert first.returncode == second.returncode == 128 + signal.SIGTERM

    processes = two_processes(*run, "--workdir=two", "--config.train.steps=200")
    printed = [process.communicate(timeout=HUNG_SECONDS)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], printed
    assert ["Step 200" in text or "Results" in text for text in printed] == [True, False]
    assert results(tmp_path / "two")["devices"] == 2
    assert_same_run(tmp_path / "two", tmp_path / "one")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["--processes=2"], "go together"),
        (["--coordinator=localhost", "--processes=2", "--process-id=0"], "HOST:PORT"),
        (["--coordinator=localhost:1", "--processes=2", "--process-id=2"], "--process-id"),
    ],
)
def test_a_cluster_is_checked_before_it_is_joined(given, message, refusal):
    assert message in refusal(*TINY, *given)
