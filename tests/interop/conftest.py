"""Fixtures for the tests that compare weightfs with other libraries."""

import os
import subprocess
from pathlib import Path

import pytest

SECONDS = 60


@pytest.fixture(scope="session")
def weightfs():
    """The path of the command under test."""
    return os.environ.get("WEIGHTFS") or str(Path(os.environ["BUILD_DIR"]) / "src" / "weightfs")


@pytest.fixture(autouse=True)
def private_receipts(tmp_path_factory, monkeypatch):
    """Keeps receipts out of the user's cache, but goes on using the models that are in it."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    monkeypatch.setenv("HF_HOME", os.environ.get("HF_HOME") or str(cache / "huggingface"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def hub_model():
    """hub_model(NAME, *PATTERNS): a published model's snapshot; by default its safetensors."""
    from huggingface_hub import snapshot_download

    def download(name, *patterns):
        wanted = patterns or ("model.safetensors", "config.json")
        return Path(snapshot_download(name, allow_patterns=list(wanted)))

    return download


@pytest.fixture
def daemons():
    """The process behind each mount point of this test."""
    return {}


@pytest.fixture
def mount(weightfs, daemons, tmp_path_factory):
    """mount(SOURCE, *OPTIONS): mounts it until the test ends, and returns the mount point."""

    def start(source, *options):
        point = tmp_path_factory.mktemp("mnt")
        flags = [flag for option in options for flag in ("-o", option)]
        daemon = daemons[point] = subprocess.Popen([weightfs, source, point, "-f", *flags])
        while not point.is_mount():
            with pytest.raises(subprocess.TimeoutExpired):
                daemon.wait(0.02)
        return point

    yield start
    for daemon in daemons.values():
        daemon.terminate()
    assert [daemon.wait(SECONDS) for daemon in daemons.values()] == [0] * len(daemons)
