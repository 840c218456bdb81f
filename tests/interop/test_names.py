"""names=hf. A small model of each family is converted, with gguf's own table of names."""

import re

import gguf
import pytest
import torch
from make_adapters import write_gguf
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

HEADS, KEY_HEADS, WIDTH, LAYERS = 4, 2, 64, 2
SIZES = {
    "hidden_size": WIDTH,
    "intermediate_size": 96,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "head_dim": WIDTH // HEADS,
    "vocab_size": 40,
    "pad_token_id": 0,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# model_type: the architecture, and settings of its own
FAMILIES = {
    "llama": ("llama", {"attention_bias": True}),
    "mistral": ("llama", {}),
    "mixtral": ("llama", {"num_local_experts": 3}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen2_moe": ("qwen2moe", EXPERTS | {"shared_expert_intermediate_size": 32}),
    "qwen3_moe": ("qwen3moe", EXPERTS),
    "gemma": ("gemma", {}),
    "gemma2": ("gemma2", {}),
    "gemma3_text": ("gemma3", {}),
    "phi": ("phi2", {}),
    "phi3": ("phi3", {}),
    "phimoe": ("phimoe", {"num_local_experts": 3}),
    "gpt2": ("gpt2", {}),
}
# It takes a Mistral for a Llama.
NOT_LOADED_BY_TRANSFORMERS = {"mistral", "mixtral", "gemma", "phi", "phimoe"}


def rearranged(architecture, name, tensor):
    """What llama.cpp's converter does to the values."""
    if architecture == "llama" and (found := re.search(r"([qk])_proj", name)):
        heads = HEADS if found[1] == "q" else KEY_HEADS
        return tensor.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)
    if architecture == "gpt2" and re.search(r"c_(attn|proj|fc)\.weight", name):
        return tensor.T
    if architecture.startswith("gemma") and name.endswith("norm.weight"):
        return tensor + 1
    return tensor.squeeze(0) if "shared_expert_gate" in name else tensor


def convert(original, architecture):
    [known] = [key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture]
    names, tensors, stacks = gguf.get_tensor_name_map(known, LAYERS), {}, {}
    for name, tensor in sorted(original.items()):
        stacked, experts = re.subn(r"experts\.\d+\.", "experts.", name)
        if "block_sparse_moe.experts" in stacked and architecture == "llama":
            stacked = stacked.replace("model.", "").replace("block_sparse_moe", "feed_forward")
        new = names.get_name(stacked, try_suffixes=(".weight", ".bias"))
        if experts:
            stacks.setdefault(new, []).append(tensor)
        else:
            tensors[new] = rearranged(architecture, name, tensor)
    tensors |= {name: torch.stack(experts) for name, experts in stacks.items()}
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}


def write_both(folder, family, quantised):
    architecture, settings = FAMILIES[family]
    config = AutoConfig.for_model(family, **SIZES, **settings)
    model = AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data = torch.randint(-999, 999, parameter.shape) / 1024
    model.save_pretrained(folder / "original")
    original = load_file(folder / "original/model.safetensors")
    tensors = convert(original, architecture)
    if quantised:
        kind = gguf.GGMLQuantizationType.Q8_0
        tensors = {name: (x, kind) if x.ndim > 1 else x for name, x in tensors.items()}
    facts = {
        "attention.head_count": HEADS,
        "attention.head_count_kv": KEY_HEADS,
        "attention.key_length": WIDTH // HEADS,
        "rope.dimension_count": WIDTH // HEADS,
        "block_count": LAYERS,
        "embedding_length": WIDTH,
        "feed_forward_length": SIZES["intermediate_size"],
        "vocab_size": SIZES["vocab_size"],
    }
    metadata = {f"{architecture}.{key}": value for key, value in facts.items()}
    write_gguf(folder / "model.gguf", architecture, tensors, **metadata, **{"general.name": family})
    return original, config


def served(mount, path):
    return load_file(mount(path, "names=hf") / "safetensors/model.safetensors")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_conversion_is_undone_exactly(family, tmp_path, mount):
    original, _ = write_both(tmp_path, family, quantised=False)
    torch.testing.assert_close(served(mount, tmp_path / "model.gguf"), original, rtol=0, atol=0)


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if name not in NOT_LOADED_BY_TRANSFORMERS]
)
def test_blocks_load_as_transformers_loads_them(family, tmp_path, mount):
    from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint

    _, config = write_both(tmp_path, family, quantised=True)
    model = AutoModelForCausalLM.from_config(config)
    theirs = load_gguf_checkpoint(
        tmp_path / "model.gguf", return_tensors=True, model_to_load=model
    )["tensors"]
    ours = type(model).from_pretrained(
        None, config=config, state_dict=served(mount, tmp_path / "model.gguf")
    )
    assert len(theirs) > 10 * LAYERS // 2
    torch.testing.assert_close(
        {name: ours.state_dict()[name] for name in theirs}, theirs, rtol=0, atol=0
    )
