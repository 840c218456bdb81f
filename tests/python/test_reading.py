"""What is read: beside safetensors' own reader, and beside what export writes."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
import weightfs
from conftest import assert_same, assert_same_model, children, damage, wait_until, write_sums
from safetensors.numpy import load_file, save_file

TESTS = Path(__file__).resolve().parent.parent
FIXTURES = TESTS / "fixtures"
S = np.s_


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "weightfs", *arguments], capture_output=True)


def bytes_read(pid):
    return int(Path(f"/proc/{pid}/io").read_text().split()[1])


@pytest.mark.parametrize("library", [safetensors, weightfs])
def test_the_documented_interface_of_safetensors(library, model, tensors):
    with library.safe_open(model / "model.safetensors", framework="np", device="cpu") as f:
        assert f.keys() == sorted(f.offset_keys()) == sorted(tensors)
        assert_same_model(f.get_tensors(), tensors)
        part = f.get_slice("cube")
        assert (part.get_shape(), part.get_dtype()) == ([5, 6, 7], "F32")
        for key in S[:], S[1], S[1:3], S[:, 2:4], S[1, 2], S[..., :2], S[1:2, :, 3], S[-1]:
            assert_same(part[key], tensors["cube"][key])
        with pytest.raises(Exception, match="does not contain tensor"):
            f.get_tensor("absent")
        cube = f.get_tensor("cube")
    assert_same(cube, tensors["cube"])
    with pytest.raises(Exception, match="closed"):
        f.get_tensor("cube")


def test_every_type_and_empty_tensors():
    names = "bool u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 c8".split()
    odd = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
    saved = {str(kind): np.arange(6).reshape(2, 3).astype(kind) for kind in names + odd}
    saved |= {"scalar": np.array(7.0), "none": np.zeros(0), "no columns": np.zeros((3, 0))}
    saved |= {'a/"b"\né': np.ones(2)}
    save_file(saved, "model.safetensors")
    assert_same_model(weightfs.load_file("model.safetensors", "np"), saved)
    with weightfs.safe_open("model.safetensors", "np") as f:
        assert f.metadata() == {"format": "pt"}
        for name, tensor in saved.items():
            assert_same(f.get_slice(name)[...], tensor)


def test_bfloat16_without_ml_dtypes_names_the_cures():
    script = """if True:
        import sys, weightfs
        sys.modules["ml_dtypes"] = None
        assert weightfs.load_file(sys.argv[1], "np", dtype="f32")["head.weight"].dtype == "f4"
        assert not {"torch", "transformers"} & set(sys.modules)
        weightfs.load_file(sys.argv[1], "np")
    """
    example = TESTS.parent / "contrib/example"
    done = subprocess.run([sys.executable, "-c", script, example], capture_output=True, text=True)
    assert 'NumPy has no bfloat16; run "pip install ml_dtypes", or give dtype=' in done.stderr


def test_random_indexes_choose_what_numpy_does(model, tensors, monkeypatch):
    monkeypatch.setattr("weightfs._safe_open._STAGING_BYTES", 400_000)
    draw = random.Random(1)

    def index(length):
        if draw.random() < 0.3:
            return draw.randrange(-length, length)
        start, stop = (draw.choice([None, draw.randint(-length - 2, length + 2)]) for _ in "ab")
        return slice(start, stop, draw.choice([None, None, 2, 5, 100, -1, -3, -100]))

    with weightfs.safe_open(model, "np") as f:
        for name in ["cube", "row", "wide"] * 150 + ["large"] * 10:
            key = [index(length) for length in tensors[name].shape]
            start = draw.randint(0, len(key))
            key[start : draw.randint(start, len(key))] = [...]
            assert_same(f.get_slice(name)[tuple(key)], tensors[name][tuple(key)])
        for key in [3, 1], S[None, 1], S[:, [0, 0]], np.int64(2), ():
            assert_same(f.get_slice("cube")[key], tensors["cube"][key])
        for key in 5, S[0, 0, 0, 0], S[..., 0, ...], S[:, -7]:
            with pytest.raises(IndexError):
                f.get_slice("cube")[key]


def test_a_slice_reads_and_checks_only_its_rows(model, tensors):
    assert command("seal", model).returncode == 0
    others = set(children())
    with weightfs.safe_open(model, "np", cache="none") as f:
        (child,) = set(children()) - others
        before = bytes_read(child)
        for key in S[7, :8], S[2000:2010], S[::2000]:
            assert_same(f.get_slice("large")[key], tensors["large"][key])
        assert bytes_read(child) - before < tensors["large"].nbytes / 8


def test_tensors_are_ordinary_and_independent(model, tensors):
    with weightfs.safe_open(model, "np") as f:
        for name in "cube", "large":
            first = f.get_tensor(name)
            assert first.flags.owndata and first.flags.c_contiguous
            first += 1
            assert_same(f.get_tensor(name), tensors[name])


@pytest.mark.parametrize("shuffle", [False, True])
def test_many_small_tensors_with_one_damaged(shuffle, tmp_path):
    rng = np.random.default_rng(2)
    saved = {f"t{i}": rng.random(1 + i % 500) for i in range(1500)}
    os.mkdir("many")
    save_file(saved, "many/model.safetensors")
    assert command("seal", "many").returncode == 0
    assert_same_model(weightfs.load_file("many", "np"), saved)
    damage(tmp_path / "many/model.safetensors", saved["t700"])
    failed = set()
    with weightfs.safe_open("many", "np", cache="none") as f:
        for name in 2 * list(rng.permutation(f.keys()) if shuffle else f.keys()):
            try:
                tensor = f.get_tensor(name)
                assert_same(tensor, saved[name])
                tensor[:] = 0
            except weightfs.Error:
                failed.add(name)
    assert "t700" in failed and len(failed) < 100  # those that share its block


@pytest.mark.parametrize(
    "source, options",
    [
        ("torch", {}),
        ("gguf", {"exclude": ["a,b", "c"]}),
        ("safetensors-sharded", {"shard": "1K"}),
        ("views-training/last.ckpt", {}),
        ("average", {}),
        ("average::step_2000", {"dtype": "f16"}),
        ("quantised/gptq::dequantized", {}),
        ("adapters/plain/base", {"lora": [FIXTURES / "adapters/plain/adapter"]}),
    ],
)
def test_it_gives_what_export_writes(source, options):
    flags = [
        f"-o{key}={value[-1] if isinstance(value, list) else value}"
        for key, value in options.items()
    ]
    assert command("export", FIXTURES / source, "out", "--force", *flags).returncode == 0
    written, others = {}, {}
    for path in Path("out").iterdir():
        if path.suffix == ".safetensors":
            written |= dict(safetensors.deserialize(path.read_bytes()))
        elif path.name != "model.safetensors.index.json":
            others[path.name] = path.read_bytes()
    with weightfs.safe_open(FIXTURES / source, "np", **options) as f:
        assert written and f.keys() == sorted(written) and f.files() == others
        for name, entry in written.items():
            part = f.get_slice(name)
            assert (part.get_dtype(), part.get_shape()) == (entry["dtype"], entry["shape"])
            assert f.get_tensor(name).tobytes() == entry["data"]


def test_a_source_that_looks_like_a_flag(model, tensors):
    os.rename(model, "-o x,y")
    assert_same_model(weightfs.load_file("-o x,y", "np", manifest="-o x,y/SHA256SUMS"), tensors)


def test_a_url(model, tensors, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    os.mkdir("state")
    with subprocess.Popen([sys.executable, TESTS / "remote/server.py", model, "state"]) as server:
        try:
            wait_until(Path("state/url").exists)
            monkeypatch.setenv("HF_ENDPOINT", Path("state/url").read_text().strip())
            assert_same_model(weightfs.load_file("hf://test/model", "np"), tensors)
        finally:
            server.kill()


@pytest.mark.parametrize(
    "source, options, status",
    [
        ("absent", {}, 3),
        ("model", {"verfy": "off"}, 2),
        ("model", {"pin": "sha256:" + 64 * "0"}, 1),
    ],
)
def test_a_failure_has_the_commands_message_and_status(source, options, status, model):
    said = command("cat", source, "index.json", *(f"-o{k}={v}" for k, v in options.items()))
    with pytest.raises(OSError) as caught:
        weightfs.safe_open(source, "np", **options)
    assert isinstance(caught.value, weightfs.Error)
    assert caught.value.status == said.returncode == status
    assert f"weightfs: {str(caught.value).splitlines()[0]}\n" in said.stderr.decode()


def test_damage_before_and_after_the_check(model, tensors):
    with weightfs.safe_open(model, "np") as f:
        assert_same(f.get_tensor("large"), tensors["large"])
        damage(model / "model.safetensors", tensors["large"])
        with pytest.raises(weightfs.Error, match="model.safetensors"):
            f.get_tensor("large")
    with pytest.raises(weightfs.Error, match="model.safetensors.*SHA256SUMS") as caught:
        weightfs.load_file(model, "np", cache="none")
    assert caught.value.status == 1
    assert len(weightfs.load_file(model, "np", verify="off")) == len(tensors)


def test_a_changed_configuration_is_refused(model):
    (model / "config.json").write_text('{"model_type": "evil"}')
    with pytest.raises(weightfs.Error, match="config.json"), weightfs.safe_open(model, "np") as f:
        f.files()


def test_a_bad_shard_fails_its_own_tensors_and_the_whole(tensors):
    folder = Path("sharded")
    folder.mkdir()
    files = {name: f"model-0000{i}-of-00004.safetensors" for i, name in enumerate(tensors, 1)}
    for name, file in files.items():
        save_file({name: tensors[name]}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    write_sums(folder)
    damage(folder / files["cube"], tensors["cube"])
    with weightfs.safe_open(folder, "np") as f:
        assert_same(f.get_tensor("row"), tensors["row"])
        with pytest.raises(weightfs.Error, match=files["cube"]):
            f.get_tensors()
    (folder / files["cube"]).unlink()
    with pytest.raises(weightfs.Error):
        weightfs.load_file(folder, "np")


def test_a_torch_files_crc_is_checked():
    path = Path(shutil.copy(FIXTURES / "torch/model.ckpt", "."))
    path.chmod(0o644)
    damage(path, max(weightfs.load_file(path, "np").values(), key=lambda tensor: tensor.nbytes))
    with pytest.raises(weightfs.Error, match="CRC"):
        weightfs.load_file(path, "np", cache="none")


def test_problems_are_logged(model, caplog):
    (model / "broken.gguf").write_text("GGUF")
    (model / "SHA256SUMS").write_text(64 * "0" + "  lost.bin\n")
    weightfs.load_file(model, "np")
    assert "lost.bin" in caplog.text


@pytest.mark.skipif(
    not os.access("/dev/fuse", os.W_OK) and "CI" not in os.environ, reason="no FUSE"
)
def test_mount(model, tensors):
    with weightfs.mount(model, views="safetensors") as path:
        assert_same_model(load_file(path / "safetensors/model.safetensors"), tensors)
        assert not (path / "npy").exists()
    assert not path.exists()
    with pytest.raises(weightfs.Error, match="absent") as caught, weightfs.mount("absent"):
        pass
    assert caught.value.status == 3
    with pytest.raises(weightfs.Error, match="nowhere") as caught, weightfs.mount(model, "nowhere"):
        pass
    assert caught.value.status == 4
