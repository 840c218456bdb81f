"""A trainer's step, exported with like=, loads whole and gives the trainer's logits."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

MEGATRON_KINDS = ["llama", "qwen2", "qwen3_moe"]


def train(folder, script, *arguments):
    command = [sys.executable, Path(__file__).with_name(script), *arguments]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def megatron(tmp_path_factory):
    return train(tmp_path_factory.mktemp("megatron"), "train_megatron.py", *MEGATRON_KINDS)


def exported_logits(weightfs, folder, *options):
    """Those of the export, and those of the trainer."""
    command = [weightfs, "export", "run::latest", "out", "-o", "like=base", *options]
    subprocess.run(command, cwd=folder, check=True)
    model, info = AutoModelForCausalLM.from_pretrained(folder / "out", output_loading_info=True)
    assert not any(info.values()), info
    tokens, logits = torch.load(folder / "logits.pt")
    with torch.no_grad():
        return model(tokens).logits, logits


def test_fsdp(weightfs, tmp_path):
    folder = train(tmp_path, "train_fsdp.py")
    assert torch.equal(*exported_logits(weightfs, folder, "-o", "shard=20K"))
    assert len(list((folder / "out").glob("*.safetensors"))) > 1


@pytest.mark.parametrize("kind", MEGATRON_KINDS)
def test_megatron(weightfs, megatron, kind):
    """Two ranks sum in another order than one process does."""
    torch.testing.assert_close(*exported_logits(weightfs, megatron / kind), atol=1e-5, rtol=1e-5)
