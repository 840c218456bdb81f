"""The installed module, with NumPy. tests/interop/test_python.py has torch and transformers."""

import hashlib
import os
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file


def children(pid="self"):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.tobytes() == theirs.tobytes()


def assert_same_model(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert_same(ours[name], tensor)


def write_sums(folder):
    lines = [f"{hashlib.sha256(f.read_bytes()).hexdigest()}  {f.name}\n" for f in folder.iterdir()]
    (folder / "SHA256SUMS").write_text("".join(lines))


def damage(path, tensor):
    """Flips a byte in the middle of the tensor, and puts the file's times back."""
    before, content = path.stat(), path.read_bytes()
    at = content.index(tensor.tobytes()) + tensor.nbytes // 2
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([content[at] ^ 1]), at)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tensors():
    """The largest is read by several threads, and ends within a slot."""
    shapes = {"cube": (5, 6, 7), "large": (4100, 1031), "row": (70000,), "wide": (9, 40000)}
    rng = np.random.default_rng(1)
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.fixture
def model(tmp_path, tensors):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "test"}')
    write_sums(folder)
    return folder
