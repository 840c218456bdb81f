"""A trainer's step, exported with like=, loads whole and gives the trainer's logits."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

MEGATRON_KINDS = ["llama", "qwen2", "qwen3_moe"]
SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2}
TEXT = SMALL | {"vocab_size": 64, "num_key_value_heads": 2, "pad_token_id": 0}
# Each saves its tensors under other names than it holds them, or ties some.
ARCHITECTURES = {
    "bert": ("MaskedLM", TEXT),
    "dinov2": ("ImageClassification", SMALL),
    "gemma3": ("ImageTextToText", {"text_config": TEXT, "vision_config": SMALL}),
    "gpt_neox": ("CausalLM", TEXT),
    "granitemoe": ("CausalLM", TEXT),
    "phimoe": ("CausalLM", TEXT),
    "swin": ("ImageClassification", {"embed_dim": 6, "depths": [1], "num_heads": [2]}),
    "t5": ("Seq2SeqLM", {"d_model": 16, "d_ff": 8, "num_layers": 1, "vocab_size": 64}),
    "vit": ("ImageClassification", SMALL),
}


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


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_state_dict_becomes_what_save_pretrained_writes(weightfs, tmp_path, kind):
    task, sizes = ARCHITECTURES[kind]
    build = getattr(transformers, f"AutoModelFor{task}").from_config
    config = AutoConfig.for_model(kind, **sizes)
    build(config).save_pretrained(tmp_path / "base")
    model = build(config)
    model.save_pretrained(tmp_path / "saved")
    torch.save({"net": model.state_dict()}, tmp_path / "step.pt")
    command = [weightfs, "export", "step.pt", "out", "-o", "like=base"]
    subprocess.run(command, cwd=tmp_path, check=True)
    ours, theirs = (load_file(tmp_path / name / "model.safetensors") for name in ("out", "saved"))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_published_model_serves_as_model(weightfs, hub_model, tmp_path):
    """Its file has no output layer, and holds masks that transformers no longer saves."""
    base = hub_model("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained(base)
    tokens = torch.arange(8)[None]
    with torch.no_grad():
        model.lm_head.weight *= 1.5
        torch.save((tokens, model(tokens).logits), tmp_path / "logits.pt")
    (tmp_path / "run").mkdir()
    torch.save({"state_dict": model.state_dict()}, tmp_path / "run" / "last.ckpt")
    (tmp_path / "base").symlink_to(base)
    assert torch.equal(*exported_logits(weightfs, tmp_path))
