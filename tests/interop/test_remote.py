"""URLs: a published model beside the Hub's own client, and an S3 server that checks signatures."""

import os
import shutil
import socket
import subprocess
import time
from urllib.parse import quote

import numpy as np
import pytest
import reference
from safetensors.numpy import save_file
from served import assert_serves, file_digest, states

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
KEY, SECRET = "test", "se/cret+"
ODD_NAME = "run 1/epoch=3+é&~(a).safetensors"


def test_published_model(hub_model, mount, weightfs, monkeypatch, tmp_path):
    snapshot = hub_model(MINILM)
    weights = snapshot / "model.safetensors"
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))  # so that it is really fetched
        point = mount(f"hf://{MINILM}@{snapshot.name}/model.safetensors")
        config = subprocess.check_output([weightfs, "cat", f"hf://{MINILM}", "files/config.json"])
    assert states(point)["model.safetensors"] == "pending"
    assert_serves(point, reference.read_safetensors(weights))
    assert states(point)["model.safetensors"] == "verified"
    assert file_digest(point / "files/model.safetensors") == file_digest(weights)
    assert config == (snapshot / "config.json").read_bytes()


def test_offline_from_the_clients_cache(hub_model, mount, monkeypatch):
    snapshot = hub_model(MINILM)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    point = mount(f"hf://{MINILM}", "cache=none")
    served = point / "checkpoints/model"
    assert_serves(served, reference.read_safetensors(snapshot / "model.safetensors"))
    assert states(point)["model.safetensors"] == "verified"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def put(*arguments):
    """Uploads with curl. False if that failed."""
    command = ["curl", "-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3"]
    command += ["-u", f"{KEY}:{SECRET}", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    return subprocess.run([*command, *arguments], stdout=subprocess.DEVNULL).returncode == 0


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    """The URL of a SeaweedFS with an empty bucket, "models"."""
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("NOT TESTED: weed is not installed")
    data = tmp_path_factory.mktemp("seaweed")
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.port.iceberg=0", "-volume.max=99", "-master.volumeSizeLimitMB=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "HOME": str(data)}
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with (data / "log").open("w") as log:
        server = subprocess.Popen(
            command, env=keys | {"PATH": os.environ["PATH"]}, stdout=log, stderr=log, cwd=data
        )
    try:
        deadline = time.monotonic() + 120
        while not put("-X", "PUT", f"{url}/models"):
            assert server.poll() is None and time.monotonic() < deadline, (data / "log").read_text()
            time.sleep(0.2)
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def upload(seaweed, monkeypatch, tmp_path):
    """upload(KEY): stores a new random model under that key, and returns its local path."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("AWS_ENDPOINT_URL", seaweed)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    random = np.random.default_rng(1)

    def store(key):
        path = tmp_path / "model.safetensors"
        save_file({name: random.random((1500, 1000), np.float32) for name in "ab"}, path)
        assert put("-T", path, f"{seaweed}/models/{quote(key)}")
        return path

    return store


def test_s3_prefix_of_several_pages(seaweed, upload, mount, tmp_path):
    (tmp_path / "note").write_text("note")
    assert put("-T", tmp_path / "note", f"{seaweed}/models/m/a%20log/[1-1050].txt")
    upload("m2/model.safetensors")
    path = upload(f"m/{ODD_NAME}")
    point = mount("s3://models/m")
    assert_serves(point, reference.read_safetensors(path))
    assert len(list((point / "files/a log").iterdir())) == 1050
    assert states(point)[ODD_NAME] == "unhashed"
    assert_serves(mount(f"s3://models/m/{ODD_NAME}"), reference.read_safetensors(path))


def test_s3_object_that_is_replaced(upload, mount):
    upload("replaced/model.safetensors")
    point = mount("s3://models/replaced")
    assert (point / "params/b.f32").exists()
    path = upload("replaced/model.safetensors")
    with pytest.raises(OSError, match="Input/output error"):
        (point / "params/b.f32").read_bytes()
    assert_serves(mount("s3://models/replaced"), reference.read_safetensors(path))


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_s3_wrong_key(upload, weightfs, monkeypatch, variable):
    monkeypatch.setenv(variable, "mistyped")
    done = subprocess.run([weightfs, "ls", "s3://models/m"], capture_output=True, text=True)
    assert done.returncode == 3
    assert f"check {variable}" in done.stderr
    assert "mistyped" not in done.stderr
