"""A model that was trained under FSDP, loaded from its torch.distributed checkpoint."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from reference import of_tensor
from served import assert_serves, status
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fsdp")
    script = Path(__file__).with_name("train_fsdp.py")
    subprocess.run([sys.executable, script], cwd=folder, check=True)
    return folder


def assert_same_logits(trained, point, **options):
    model, info = AutoModelForCausalLM.from_pretrained(
        point / "safetensors", output_loading_info=True, **options
    )
    assert not info["missing_keys"]
    assert not info["unexpected_keys"]
    tokens, logits = torch.load(trained / "logits.pt")
    with torch.no_grad():
        assert torch.equal(model(tokens).logits, logits)


def test_fsdp_gives_the_same_logits(trained, mount):
    point = mount(trained / "run" / "step-3", "select=app.model.")
    config = AutoConfig.from_pretrained(trained / "base")
    generation = GenerationConfig.from_model_config(config)
    assert_same_logits(trained, point, config=config, generation_config=generation)


def test_fsdp_with_its_configuration_copied_in(trained, mount, tmp_path):
    step = shutil.copytree(trained / "run" / "step-3", tmp_path / "step")
    shutil.copy(trained / "base" / "config.json", step)
    assert_same_logits(trained, mount(step, "select=app.model."))


def test_fsdp_weights_and_moments_are_those_that_torch_joins(trained, mount, tmp_path):
    def leaves(tree, path=()):
        for key, value in tree.items():
            if isinstance(value, dict):
                yield from leaves(value, (*path, key))
            elif torch.is_tensor(value):
                yield of_tensor(".".join((*path, key)), value)

    dcp_to_torch_save(trained / "run" / "step-3", tmp_path / "joined.pt")
    point = mount(trained / "run" / "step-3")
    assert_serves(point, leaves(torch.load(tmp_path / "joined.pt")))
    assert status(point)["problems"] == []
