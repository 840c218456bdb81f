"""stats and diff against NumPy."""

import json
import subprocess

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

DISTILGPT2 = "distilbert/distilgpt2"


@pytest.fixture
def report(weightfs):
    def run(status, *arguments):
        done = subprocess.run([weightfs, *arguments, "--json"], stdout=subprocess.PIPE, check=False)
        assert done.returncode == status
        return json.loads(done.stdout)

    return run


def widened(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64).ravel()


def assert_stats(rows, arrays):
    assert sorted(row["name"] for row in rows) == sorted(arrays)
    for row in rows:
        values = widened(arrays[row["name"]])
        values = np.abs(values) if values.dtype.kind == "c" else values
        finite = values[np.isfinite(values)]
        rms = np.sqrt(np.mean(finite**2))
        assert (row["nan"], row["inf"]) == (np.isnan(values).sum(), np.isinf(values).sum())
        assert [row["min"], row["max"]] == pytest.approx([finite.min(), finite.max()], rel=1e-15)
        assert row["mean"] == pytest.approx(finite.mean(), abs=1e-12 * rms)
        assert row["rms"] == pytest.approx(rms, rel=1e-12)


def spoilt_arrays(rng):
    arrays = {}
    for code in "f8 f4 f2 c8 c16 i8 i4 i2 i1 u8 u4 u2 u1 ?".split():
        values = rng.uniform(0, 120, 200_003)
        kind = np.dtype(code).kind
        if kind in "fc":
            values[rng.integers(0, values.size, 9)] = [np.nan, np.inf, -np.inf] * 3
        array = (values - (kind in "fci") * 60).astype(code)
        if kind == "c":
            array.imag = rng.normal(size=array.size)
        arrays[array.dtype.name] = array
    return arrays


def test_stats_of_a_published_model(hub_model, report):
    path = hub_model(DISTILGPT2) / "model.safetensors"
    assert_stats(report(0, "stats", path)["tensors"], load_file(path))


def test_stats_of_every_type(tmp_path, report):
    arrays = spoilt_arrays(np.random.default_rng(0))
    np.savez(tmp_path / "arrays.npz", **arrays)
    assert_stats(report(0, "stats", tmp_path / "arrays.npz")["tensors"], arrays)


def assert_distances(rows, first, second, atol, rtol):
    rows = {row["name"]: row for row in rows}
    for name in first:
        a, b = widened(first[name]), widened(second[name])
        if first[name].dtype == second[name].dtype and np.array_equal(a, b, equal_nan=True):
            assert name not in rows
            continue
        differing = np.sum(~np.isclose(a, b, rtol, atol, equal_nan=True))
        finite = np.isfinite(a) & np.isfinite(b)
        errors, scale = np.abs(a[finite] - b[finite]), np.abs(b[finite])
        relative = np.max(errors[scale != 0] / scale[scale != 0], initial=0)
        assert rows[name]["differing"] == differing
        assert (rows[name]["status"] == "values") == (differing > 0)
        assert rows[name]["max_abs"] == pytest.approx(errors.max(), rel=1e-15, abs=0)
        assert rows[name]["max_rel"] == pytest.approx(relative, rel=1e-15, abs=0)


@pytest.mark.parametrize(("atol", "rtol"), [(0, 0), (20, 0), (0, 0.5), (3, 0.25)])
def test_diff_of_every_type(tmp_path, report, atol, rtol):
    rng = np.random.default_rng(0)
    first, second = spoilt_arrays(rng), spoilt_arrays(rng)
    np.savez(tmp_path / "a.npz", **first)
    np.savez_compressed(tmp_path / "b.npz", **second)
    flags = ["--atol", str(atol), "--rtol", str(rtol)]
    rows = report(1, "diff", tmp_path / "a.npz", tmp_path / "b.npz", *flags)["tensors"]
    assert_distances(rows, first, second, atol, rtol)


def test_diff_of_a_published_model_and_its_half(hub_model, tmp_path, report):
    path = hub_model(DISTILGPT2) / "model.safetensors"
    full = load_file(path)
    half = {name: array.astype(np.float16) for name, array in full.items()}
    save_file(half, tmp_path / "half.safetensors")
    rows = report(1, "diff", path, tmp_path / "half.safetensors", "--rtol", "1e-3")["tensors"]
    assert_distances(rows, full, half, 0, 1e-3)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])
def test_training_checkpoint_against_its_export(tmp_path, report, zipped):
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=2, n_head=2))
    model.save_pretrained(tmp_path / "export", max_shard_size="20KB")
    checkpoint = {"epoch": 1, "state_dict": model.state_dict(), "ema": [torch.ones(3)]}
    torch.save(checkpoint, tmp_path / "last.ckpt", _use_new_zipfile_serialization=zipped)
    sides = [tmp_path / "last.ckpt", tmp_path / "export"]
    result = report(0, "diff", *sides, "-o", "select=state_dict.")
    assert [(row["name"], row["status"], row["equals"]) for row in result["tensors"]] == [
        ("lm_head.weight", "tied", "transformer.wte.weight")
    ]
    assert result["counts"]["equal"] == len(model.state_dict()) - 1
