"""The Python module with torch and transformers. tests/python has the rest."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

PACKAGE = str(Path(__file__).resolve().parents[2] / "python")
sys.path.insert(0, PACKAGE)
import weightfs as module  # noqa: E402

TOKENS = torch.tensor([[3, 1, 4, 1, 5]])
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
CONFIGS = {
    "llama": transformers.LlamaConfig(**SIZES, **HEADS),
    "tied": transformers.LlamaConfig(**SIZES, **HEADS, tie_word_embeddings=True),
    "experts": transformers.MixtralConfig(**SIZES, **HEADS, num_local_experts=3),
}
TYPES = """
    bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64
    complex64 float8_e4m3fn float8_e5m2 float8_e8m0fnu float4_e2m1fn_x2
""".split()


def assert_same(ours, theirs):
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    assert torch.equal(*(t.contiguous().reshape(-1).view(torch.uint8) for t in (ours, theirs)))


def assert_same_model(ours, theirs):
    assert type(ours) is type(theirs)
    assert ours.generation_config.to_diff_dict() == theirs.generation_config.to_diff_dict()
    assert ours.state_dict().keys() == theirs.state_dict().keys()
    for name, tensor in ours.state_dict().items():
        assert_same(tensor, theirs.state_dict()[name])
    assert torch.equal(ours(TOKENS).logits, theirs(TOKENS).logits)


def save(folder, kind="llama"):
    model = AutoModelForCausalLM.from_config(copy.deepcopy(CONFIGS[kind])).eval()
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(folder)
    return model


def test_tensors_and_slices_are_those_of_safetensors(tmp_path):
    path = tmp_path / "model.safetensors"
    bits = torch.randint(0, 2, (6, 5, 32), dtype=torch.uint8)
    saved = {name: bits.clone().view(getattr(torch, name)) for name in TYPES}
    safetensors.torch.save_file(saved | {"empty": torch.ones(0, 3), "one": torch.tensor(2)}, path)
    with module.safe_open(path, "pt") as ours, safetensors.safe_open(path, "pt") as theirs:
        assert ours.keys() == theirs.keys()
        for name in theirs.keys():
            part, other = ours.get_slice(name), theirs.get_slice(name)
            assert (part.get_shape(), part.get_dtype()) == (other.get_shape(), other.get_dtype())
            assert_same(ours.get_tensor(name), theirs.get_tensor(name))
        for name in saved:
            for key in 2, (slice(None, None, 2), 1), (..., slice(1, 3)), (-1, 0, 0):
                assert_same(ours.get_slice(name)[key], saved[name][key])
    tensor = module.load_file(path)["float32"]
    assert tensor.untyped_storage().nbytes() == tensor.nbytes
    tensor.add_(1).resize_(10_000)
    assert module.load_file(path, device="meta")["int8"].is_meta


def test_a_dataloaders_workers_share_a_handle(tmp_path):
    rows = torch.randn(64, 300)
    torch.save({"rows": rows}, tmp_path / "data.pt")
    with module.safe_open(tmp_path / "data.pt") as f:
        loader = torch.utils.data.DataLoader(
            f.get_slice("rows"), 8, sampler=range(64), num_workers=2, multiprocessing_context="fork"
        )
        for _ in range(2):
            assert_same(torch.cat(list(loader)), rows)


@pytest.mark.parametrize("kind", CONFIGS)
@pytest.mark.parametrize("passed", [{}, {"dtype": torch.bfloat16, "device_map": "cpu"}])
def test_from_pretrained_is_that_of_transformers(kind, passed, tmp_path):
    model = save(tmp_path, kind)
    theirs = AutoModelForCausalLM.from_pretrained(tmp_path, **passed)
    for cls in AutoModelForCausalLM, type(model):
        assert_same_model(module.from_pretrained(cls, tmp_path, **passed), theirs)


def test_a_training_checkpoint_like_its_base(tmp_path):
    save(tmp_path / "base")
    trained = save(tmp_path / "trained")
    (tmp_path / "run").mkdir()
    state = {f"_orig_mod.{name}": tensor for name, tensor in trained.state_dict().items()}
    torch.save({"model": state, "step": 5}, tmp_path / "run/step_5.pt")
    source = f"{tmp_path}/run::latest"
    with pytest.raises(module.Error, match="no config.json"):
        module.from_pretrained(AutoModelForCausalLM, source)
    ours = module.from_pretrained(AutoModelForCausalLM, source, like=tmp_path / "base")
    assert_same_model(ours, AutoModelForCausalLM.from_pretrained(tmp_path / "trained"))
    half = module.from_pretrained(AutoModelForCausalLM, source, like=tmp_path / "base", dtype="f16")
    assert half.dtype == torch.float16


def test_extra_keywords_and_old_generation_settings(tmp_path):
    save(tmp_path)
    (tmp_path / "generation_config.json").unlink()
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_beams": 3}))
    extra = {"rms_norm_eps": 0.5, "attn_implementation": "eager"}
    ours = module.from_pretrained(AutoModelForCausalLM, tmp_path, extra=extra)
    assert_same_model(ours, AutoModelForCausalLM.from_pretrained(tmp_path, **extra))
    assert (ours.generation_config.num_beams, ours.config.rms_norm_eps) == (3, 0.5)


def test_disk_offload(tmp_path):
    model = save(tmp_path / "model")
    places = {"model": "cpu", "lm_head": "disk"}
    ours = module.from_pretrained(
        AutoModelForCausalLM, tmp_path / "model", device_map=places, offload_folder=tmp_path / "off"
    )
    assert torch.equal(ours(TOKENS).logits, model(TOKENS).logits)


def test_a_missing_key_raises(tmp_path):
    save(tmp_path)
    with pytest.raises(module.Error, match="lacks 1 of .*: model.norm.weight"):
        module.from_pretrained(AutoModelForCausalLM, tmp_path, exclude="model.norm.weight")


def test_a_failed_check_raises(tmp_path, weightfs):
    save(tmp_path, "experts")
    subprocess.run([weightfs, "seal", tmp_path], check=True)
    with (tmp_path / "model.safetensors").open("r+b") as file:
        file.seek(-30_000, 2)
        file.write(b"damage")
    with pytest.raises(module.Error, match="model.safetensors") as caught:
        module.from_pretrained(AutoModelForCausalLM, tmp_path)
    assert caught.value.status == 1


def test_a_models_own_code_runs_only_if_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    folder = tmp_path / "model"
    model = save(folder)
    (folder / "modeling_own.py").write_text(
        "import transformers\nclass Own(transformers.LlamaForCausalLM): pass\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "modeling_own.Own"}
    (folder / "config.json").write_text(json.dumps(config))
    assert type(module.from_pretrained(AutoModelForCausalLM, folder)) is type(model)
    own = module.from_pretrained(AutoModelForCausalLM, folder, trust_remote_code=True)
    assert type(own).__name__ == "Own" and torch.equal(own(TOKENS).logits, model(TOKENS).logits)


def test_a_published_model_and_its_tokenizer(hub_model):
    folder = hub_model("distilbert/distilgpt2", "model.safetensors", "*.json", "merges.txt")
    text = "Weights, checked."
    ours = module.from_pretrained(AutoTokenizer, folder)
    assert ours(text) == AutoTokenizer.from_pretrained(folder)(text)
    assert module.from_pretrained(AutoConfig, folder).n_layer == 6
    theirs = AutoModelForCausalLM.from_pretrained(folder)
    assert_same_model(module.from_pretrained(AutoModelForCausalLM, folder), theirs)


def test_no_second_copy_is_held_even_while_converting(tmp_path):
    sizes = SIZES | {"hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 12}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained(tmp_path)
    script = """if True:
        import sys
        sys.path.insert(0, sys.argv[1])
        import weightfs
        from transformers import LlamaForCausalLM
        def peak(): return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) << 10
        before = peak()
        model = weightfs.from_pretrained(LlamaForCausalLM, sys.argv[2], dtype="bfloat16")
        print(peak() - before - model.get_memory_footprint())
    """
    extra = int(subprocess.check_output([sys.executable, "-c", script, PACKAGE, tmp_path]))
    assert extra < (tmp_path / "model.safetensors").stat().st_size / 3
