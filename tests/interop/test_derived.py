"""merged/ and dequantized/, against the libraries that wrote their inputs."""

import os
import random

import make_adapters
import make_quantised
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

MODEL = "distilbert/distilgpt2"
TOKENS = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13]])
SCALE = 101  # most weights then take several batches, and their rows end within a block


def assert_serves(folder, expected, tolerance):
    """Also in ragged pieces, which go round the page cache."""
    served = load_file(folder / "safetensors/model.safetensors")
    assert served.keys() == expected.keys()
    draw = random.Random(0)
    for name, tensor in served.items():
        torch.testing.assert_close(
            tensor.float(), expected[name].float(), rtol=1e-6, atol=tolerance
        )
        whole = tensor.float().numpy().tobytes()
        with (folder / f"f32/{name}.f32").open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            for start in (draw.randrange(len(whole)) for _ in range(10)):
                assert os.pread(file.fileno(), 5000, start) == whole[start : start + 5000]


@pytest.mark.parametrize("case", make_quantised.CASES)
def test_a_scheme_decodes_as_its_library_does(case, tmp_path, mount):
    torch.manual_seed(1)
    expected = case(tmp_path / "model", SCALE)
    assert_serves(mount(tmp_path / "model") / "dequantized", expected, 1e-6)


@pytest.mark.parametrize("case", make_adapters.CASES)
def test_an_adapter_merges_as_its_library_does(case, tmp_path, mount):
    torch.manual_seed(1)
    expected = case(tmp_path, SCALE)
    adapter = next(tmp_path.glob("adapter/*.gguf"), tmp_path / "adapter")
    assert_serves(mount(tmp_path / "base", f"lora={adapter}") / "merged", expected, 2e-5)


def loaded(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


@torch.no_grad()
def logits(model):
    return model.eval()(TOKENS).logits


def test_merged_gives_the_logits_of_a_trained_adapter(hub_model, tmp_path, mount):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    source = hub_model(MODEL)
    model = loaded(source)
    untrained = logits(model)
    settings = LoraConfig(r=4, target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True)
    model = get_peft_model(model, settings)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=0.003)
    for _ in range(3):
        optimizer.zero_grad()
        model(TOKENS, labels=TOKENS).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)

    served = logits(loaded(mount(source, f"lora={tmp_path}") / "merged/safetensors"))
    torch.testing.assert_close(served, logits(model), rtol=1e-5, atol=1e-3)
    assert (served - untrained).abs().max() > 1


def test_dequantized_gives_the_logits_of_bitsandbytes(hub_model, tmp_path, mount):
    settings = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    source = hub_model(MODEL)
    model = AutoModelForCausalLM.from_pretrained(
        source, quantization_config=settings, device_map="cpu"
    )
    model.save_pretrained(tmp_path)
    # In training mode it decodes its weights, and does not repack them for a 16-bit kernel.
    for module in model.modules():
        module.training = type(module).__name__ == "Linear4bit"
    with torch.no_grad():
        expected = model(TOKENS).logits

    plain = loaded(mount(tmp_path) / "dequantized/safetensors")
    assert not hasattr(plain.config, "quantization_config")
    torch.testing.assert_close(logits(plain), expected, rtol=1e-5, atol=1e-3)
    assert (expected - logits(loaded(source))).abs().max() > 1
