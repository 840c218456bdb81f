"""The child's life: threads, forks, signals and deaths; and requests that make no sense."""

import io
import multiprocessing
import os
import random
import signal
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import weightfs
from conftest import assert_same, assert_same_model, children, has_ended, wait_until
from safetensors.numpy import save_file

FORK = multiprocessing.get_context("fork")


@contextmanager
def opened(source):
    others = set(children())
    with weightfs.safe_open(source, "np") as f:
        (child,) = set(children()) - others
        yield f, child


@contextmanager
def stopped(child, then):
    """The child answers nothing, as on storage that hangs. A little later, "then" happens."""
    os.kill(child, signal.SIGSTOP)
    timer = threading.Timer(0.3, then)
    timer.start()
    yield
    timer.join()


def test_the_child_is_confined_and_ends_with_its_handle(model):
    os.set_inheritable(leak := os.open(model / "SHA256SUMS", os.O_WRONLY), True)
    descriptors = len(os.listdir("/proc/self/fd"))
    with opened(model) as (f, child):
        assert "Seccomp:\t2" in Path(f"/proc/{child}/status").read_text()
        assert not os.path.exists(f"/proc/{child}/fd/{leak}") or "SHA256SUMS" not in os.readlink(
            f"/proc/{child}/fd/{leak}"
        )
        f.get_tensors()
    assert child not in children() and f._client.process.status == 0
    del f
    assert len(os.listdir("/proc/self/fd")) == descriptors
    os.close(leak)


def test_a_handle_that_is_dropped_ends_its_child_once_its_slices_are(model, tensors):
    others = set(children())
    part = weightfs.safe_open(model, "np").get_slice("cube")
    assert_same(part[1], tensors["cube"][1])
    del part
    assert set(children()) <= others


def test_threads_share_a_handle_whose_own_thread_has_ended(model, tensors):
    with ThreadPoolExecutor(1) as pool:
        f = pool.submit(weightfs.safe_open, model, "np").result()
    with f, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: assert_same(f.get_tensor(name), tensors[name]), 4 * f.keys()))


def test_forks_read_the_same_version_even_after_the_parent_has_closed(tensors):
    os.mkdir("run")
    save_file(tensors, "run/step_1.safetensors")
    told, tell = FORK.Pipe()

    def work():
        assert_same_model(f.get_tensors(), tensors)
        told.poll(30)
        assert_same_model(f.get_tensors(), tensors)

    with opened("run::latest") as (f, child):
        f.get_tensors()
        save_file({name: np.zeros_like(t) for name, t in tensors.items()}, "run/step_2.safetensors")
        workers = [FORK.Process(target=job, daemon=True) for job in (work, work, f.close)]
        for worker in workers:
            worker.start()
        workers[-1].join()
        assert_same_model(f.get_tensors(), tensors)
    tell.send("closed")
    assert [worker.join() or worker.exitcode for worker in workers] == [0, 0, 0]
    wait_until(lambda: has_ended(child))


@pytest.mark.parametrize("name", ["cube", "large"])
def test_ctrl_c_ends_a_wait_and_leaves_the_handle_usable(name, model, tensors):
    # A job that a script puts in the background starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with opened(model) as (f, child):
        f.get_tensors()
        with stopped(child, lambda: os.kill(os.getpid(), signal.SIGINT)):
            with pytest.raises(KeyboardInterrupt):
                f.get_tensor(name)
        os.kill(child, signal.SIGCONT)
        assert_same(f.get_tensor("row"), tensors["row"])
        assert_same_model(f.get_tensors(), tensors)


def test_a_read_that_a_close_overtakes_gives_nothing(model, monkeypatch):
    with opened(model) as (f, _), pytest.raises(weightfs.Error, match="closed"):
        monkeypatch.setattr("ctypes.memmove", lambda *_: f.close())
        f.get_tensor("cube")


def test_a_child_that_dies_is_an_error(model):
    with opened(model) as (f, child):
        with stopped(child, lambda: os.kill(child, signal.SIGKILL)):
            with pytest.raises(weightfs.Error, match="no longer answers: Killed"):
                f.get_tensors()
        with pytest.raises(weightfs.Error, match="no longer answers"):
            f.get_tensor("cube")


def test_no_child_outlives_a_parent_that_is_killed_though_a_fork_does(model):
    script = """if True:
        import os, sys, weightfs
        f = weightfs.safe_open(sys.argv[1], "np")
        print(open(f"/proc/self/task/{os.getpid()}/children").read(), flush=True)
        if os.fork():
            os.kill(os.getpid(), 9)
        sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, model], **pipes) as parent:
        child = int(parent.stdout.readline())
        wait_until(lambda: has_ended(child))


@pytest.mark.parametrize("where", ["terminal", "notebook", "file"])
def test_a_long_load_shows_progress(where, model, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: where == "terminal"
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("weightfs._progress._DELAY_SECONDS", 0)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    with opened(model) as (f, child), stopped(child, lambda: os.kill(child, signal.SIGCONT)):
        f.get_tensors()
    assert ("% of 18 MiB" in stream.getvalue()) == (where != "file")


def test_requests_that_make_no_sense_are_refused(model, tensors):
    draw = random.Random(1)
    numbers = [0, 0, 0, 1, 3, 4, 5, 840, 841, 1 << 20, (1 << 20) + 1, 1 << 63, (1 << 64) - 1]
    sound = struct.pack("<5Q", 0, 0, 840, 0, 840)
    with opened(model) as (f, _):

        def refusal(request):
            try:
                f._client.ask(([request], []), lambda: None)
            except weightfs.Error as error:
                return str(error)

        assert refusal(sound * 512) is None
        assert refusal(sound * 513) == refusal(sound[:-1]) == "a request is malformed"
        refusals = {refusal(struct.pack("<5Q", *draw.choices(numbers, k=5))) for _ in range(1000)}
        assert refusals == {
            None,
            "a request is for more than its slot holds",
            "a request is for something that is not listed",
            "a request goes past the end of a tensor",
            "a read goes past the end of a file",
        }
        assert_same_model(f.get_tensors(), tensors)
