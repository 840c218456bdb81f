"""Every figure of show, stats and diff, and every pixel of png/, against NumPy."""

import io
import json
import random
import subprocess

import gguf
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

SHAPES = [(), (1,), (1023,), (5, 7, 3, 4), (700, 1300)]
TYPES = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "int8", "bool"]


@pytest.fixture(scope="module")
def run(weightfs):
    def output(*arguments, status=0):
        command = [weightfs, *map(str, arguments), "-o", "cache=none"]
        done = subprocess.run(command, stdout=subprocess.PIPE)
        assert done.returncode == status
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return output


def write_pair(folder, seed):
    """A safetensors file and a GGUF, and the values that their own libraries give for them."""
    generator, tensors = torch.Generator().manual_seed(seed), {}
    common = torch.Generator().manual_seed(0)
    for name in TYPES:
        for number, shape in enumerate(SHAPES):
            values = 9 * torch.randn(shape, generator=common) + torch.randn(
                shape, generator=generator
            )
            tensors[f"{name}.{number}"] = (
                values > 0 if name == "bool" else values.to(getattr(torch, name))
            )
    tensors["float32.4"][seed, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    values = {name: tensor.double().numpy() for name, tensor in tensors.items()}

    kind = gguf.GGMLQuantizationType.Q4_0
    packed = gguf.quantize(torch.randn(3, 50, 1280, generator=generator).numpy(), kind)
    writer = gguf.GGUFWriter(folder / "blocks.gguf", "llama")
    writer.add_tensor("q4_0", packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    blocks = {"q4_0": gguf.dequantize(packed, kind).astype(np.float64)}
    return {folder / "model.safetensors": values, folder / "blocks.gguf": blocks}


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    top = tmp_path_factory.mktemp("commands")
    return write_pair(top / "a", 1), write_pair(top / "b", 2)


def close(value):
    return pytest.approx(value, rel=1e-10, abs=1e-13)


def figures_of(values):
    finite = values[np.isfinite(values)]
    return {
        "nan": np.isnan(values).sum(),
        "inf": np.isinf(values).sum(),
        "min": finite.min(),
        "max": finite.max(),
        "mean": close(finite.mean()),
        "rms": close(np.sqrt(np.mean(finite**2))),
    }


def test_stats(run, sides):
    for path, tensors in sides[0].items():
        rows = {row["name"]: row for row in run("stats", path, "--json")["tensors"]}
        assert rows.keys() == tensors.keys()
        for name, values in tensors.items():
            expected = figures_of(values)
            assert {key: rows[name][key] for key in expected} == expected, name

        floats = [values.ravel() for name, values in tensors.items() if name[:3] not in "int boo"]
        expected = figures_of(np.concatenate(floats))
        (row,) = run("stats", path, "--summary", "--json")["checkpoints"]
        assert {key: row[key] for key in expected} == expected


def distances_of(a, b):
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    error, lengths = np.linalg.norm(a - b), np.linalg.norm(a) * np.linalg.norm(b)
    return {
        "rel_l2": close(error / np.linalg.norm(b)) if b.any() else None,
        "rmse": close(error / np.sqrt(a.size)),
        "cosine": close(a @ b / lengths) if lengths else None,
    }


def test_diff(run, sides):
    for (first, left), (second, right) in zip(*(side.items() for side in sides), strict=True):
        report = run(
            "diff",
            first,
            second,
            "--atol",
            0.1,
            "--rtol",
            0.05,
            "--sort",
            "error",
            "--json",
            status=1,
        )
        unequal = {name for name in left if not np.array_equal(left[name], right[name])}
        assert {row["name"] for row in report["tensors"]} == unequal
        for row in report["tensors"]:
            a, b = left[row["name"]].ravel(), right[row["name"]].ravel()
            finite = np.isfinite(a) & np.isfinite(b)
            errors, sizes = np.abs(a[finite] - b[finite]), np.abs(b[finite])
            expected = distances_of(a, b) | {
                "differing": np.sum(~np.isclose(a, b, 0.05, 0.1, equal_nan=True)),
                "nonfinite": np.sum(~finite),
                "max_abs": errors.max(),
                "max_rel": np.max(errors[sizes > 0] / sizes[sizes > 0], initial=0),
            }
            assert {key: row[key] for key in expected} == expected, row["name"]

        ranks = [
            row["rel_l2"] for row in report["tensors"] if row["rel_l2"] and not row["nonfinite"]
        ]
        assert ranks == sorted(ranks, reverse=True)
        floats = [name for name in left if name[:3] not in "int boo"]
        expected = distances_of(
            *(np.concatenate([side[name].ravel() for name in floats]) for side in (left, right))
        )
        assert {key: report[key] for key in expected} == expected


def random_index(rng, length):
    """As it is typed, and as NumPy takes it."""
    if rng.random() < 0.35:
        at = rng.randrange(-length, length)
        return str(at), at
    bounds = [rng.choice([None, rng.randint(-length - 2, length + 2)]) for _ in range(2)]
    bounds.append(rng.choice([None, None, -1, 2, -3, 33, length + 1]))
    return ":".join("" if bound is None else str(bound) for bound in bounds), slice(*bounds)


def test_show(run, sides):
    rng = random.Random(1)
    for path, tensors in sides[0].items():
        for name, values in tensors.items():
            for _ in range(40 if name == "q4_0" else 4):
                indices = [random_index(rng, length) for length in values.shape]
                start = rng.randint(0, values.ndim)
                if rng.random() < 0.3 and values.size < 2000:
                    indices[start : rng.randint(start, values.ndim)] = [("...", ...)]
                wanted = f"{name}[{', '.join(text for text, _ in indices)}]"
                expected = values[tuple(index for _, index in indices)]

                shown = run("show", path, wanted, "--json")
                assert shown["shape"] == list(expected.shape), wanted
                got = np.array(shown["values"], np.float64).reshape(expected.shape)
                assert np.array_equal(got, expected, equal_nan=True), wanted
                width = np.float64 if name.startswith("float64") else np.float32
                text = np.array(run("show", path, wanted).split(), width)
                assert np.array_equal(text, expected.ravel(), equal_nan=True), wanted


def test_png(run, sides):
    for path, tensors in sides[0].items():
        for name, values in tensors.items():
            picture = Image.open(io.BytesIO(run("cat", path, f"png/{name}.png")))
            matrix = values.reshape(values.shape[0] if values.ndim else 1, -1)
            sizes = [min(length, 512) for length in matrix.shape]
            high, low = matrix, matrix
            for axis, (length, size) in enumerate(zip(matrix.shape, sizes, strict=True)):
                starts = -(-np.arange(size) * length // size)
                high = np.maximum.reduceat(high, starts, axis)
                low = np.minimum.reduceat(low, starts, axis)

            peaks = np.maximum(high, -low)
            finite = np.isfinite(peaks)
            shades = np.ceil(127 * np.sqrt(peaks / (peaks[finite].max() or 1)))
            signed = np.asarray(picture).astype(int) - 127
            assert np.array_equal(np.abs(signed), np.where(finite, shades, 128)), name
            red, _, blue = np.asarray(picture.convert("RGB")).astype(int).transpose(2, 0, 1)
            clear = finite & (high != -low)
            assert np.array_equal((red > blue)[clear], (high > -low)[clear]), name
