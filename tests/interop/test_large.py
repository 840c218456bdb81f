"""Checkpoints past 2 GiB and 4 GiB, and one of very many tensors."""

import os
import re
from pathlib import Path

import numpy as np
import reference
import safetensors.numpy
import torch
from omegaconf import OmegaConf
from served import assert_serves, status

MIB = 1 << 20


def lightning_checkpoint():
    """231 parameters, each six times over, and two buffers: 1,388 tensors in 2.3 GB."""
    torch.manual_seed(0)
    block = [(1024, 1024)] * 8 + [(2816, 1024), (1024, 2816)] + [(1024,)] * 17
    shapes = block * 8 + [(263, 1024)] * 2 + [(1024,)] * 13

    def weights():
        return [torch.rand(shape) for shape in shapes]

    moments = [
        {"step": torch.tensor(60000.0), "exp_avg": first, "exp_avg_sq": second}
        for first, second in zip(weights(), weights(), strict=True)
    ]
    state = {f"model.blocks.{i // 27}.p{i % 27}": weight for i, weight in enumerate(weights())}
    return {
        "epoch": 12,
        "global_step": 60000,
        "hyper_parameters": OmegaConf.create({"model": {"width": 1024, "depth": 8}}),
        "state_dict": {"mean": torch.rand(263), "std": torch.rand(263), **state},
        "optimizer_states": [{"state": dict(enumerate(moments)), "param_groups": [{"lr": 1e-4}]}],
        "ema_state": {"shadow_params": weights(), "collected_params": weights()},
    }


def counter(pid, file, name):
    return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def assert_cheap_and_right(path, count, mount, daemons):
    point = mount(path.parent)
    pid, size = daemons[point].pid, path.stat().st_size
    assert len([file.stat() for file in (point / "params").iterdir()]) == count
    (point / "index.json").read_bytes()
    read, listing_peak = counter(pid, "io", "rchar"), counter(pid, "status", "VmHWM") * 1024
    assert_serves(point, reference.read_torch(path, mmap=True))
    peak = counter(pid, "status", "VmHWM") * 1024
    print(f"Listing {size:,} bytes read {read:,} ({read / size:.4%})")
    print(f"Peak memory: {listing_peak / MIB:.1f} MiB to list, {peak / MIB:.1f} MiB to read all")
    assert read < 0.02 * size
    assert peak < 64 * MIB
    assert status(point)["problems"] == []


def test_lightning_checkpoint(tmp_path, mount, daemons):
    torch.save(lightning_checkpoint(), tmp_path / "last.ckpt")
    assert (tmp_path / "last.ckpt").stat().st_size > 2**31
    assert_cheap_and_right(tmp_path / "last.ckpt", 1388, mount, daemons)


def test_checkpoint_past_4_gib(tmp_path, mount, daemons):
    """One member is itself past 4 GiB, and the next lies beyond it."""
    huge = torch.from_numpy(np.arange(2**29 + 1000, dtype=np.int64))
    tensors = {"before": torch.rand(9), "huge": huge, "end": huge[-7:], "after": torch.rand(4, 5).T}
    torch.save(tensors, tmp_path / "model.pt")
    del huge, tensors
    assert_cheap_and_right(tmp_path / "model.pt", 4, mount, daemons)


def test_150000_tensors(tmp_path, mount):
    rows = torch.rand(150_000, 2)
    tensors = {f"model.experts.{i}.weight": row.clone() for i, row in enumerate(rows)}
    torch.save(tensors, tmp_path / "model.pt")
    point = mount(tmp_path)
    assert sorted(os.listdir(point / "params")) == sorted(f"{name}.f32" for name in tensors)
    # One file holds them all, which spares 150,000 opens.
    served = safetensors.numpy.load((point / "safetensors" / "model.safetensors").read_bytes())
    assert np.array_equal([served[name] for name in tensors], rows.numpy())
