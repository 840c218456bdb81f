"""The computed views, loaded by the tools that they are for."""

import json
import shutil

import gguf
import numpy as np
import onnx
import onnxruntime
import pyarrow.dataset
import pyarrow.parquet
import pytest
import torch
from safetensors.numpy import load_file, save_file
from served import status
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel

DISTILGPT2 = "distilbert/distilgpt2"
TOKENS = torch.tensor([[5, 17, 3, 42, 8]])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.fixture
def no_pickles(monkeypatch):
    def refuse(*args, **kwargs):
        raise AssertionError("a pickle was loaded")

    monkeypatch.setattr(torch, "load", refuse)


def tiny_gpt2(seed=0):
    torch.manual_seed(seed)
    shape = {"n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
    return GPT2LMHeadModel(
        GPT2Config(vocab_size=99, bos_token_id=0, eos_token_id=0, **shape)
    ).eval()


def save_pickled(model, folder):
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def load(folder):
    """Fails if a key is missing, since from_pretrained would fill it with random values."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, use_safetensors=True, output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


@torch.no_grad()
def assert_same_logits(actual, expected, tokens=TOKENS):
    assert torch.equal(actual(tokens).logits, expected(tokens).logits)


def test_pickled_distilgpt2_gives_identical_logits(hub_model, mount, source, no_pickles):
    snapshot = hub_model(DISTILGPT2, "model.safetensors", "config.json", "tokenizer*.json")
    original = AutoModelForCausalLM.from_pretrained(snapshot)
    save_pickled(original, source)
    for path in snapshot.glob("tokenizer*.json"):
        shutil.copy(path, source)
    folder = mount(source) / "safetensors"
    model = load(folder)
    tokens = AutoTokenizer.from_pretrained(folder)("A filesystem is", return_tensors="pt").input_ids
    assert tokens.shape[1] > 2
    assert_same_logits(model, original, tokens)
    assert torch.equal(model.lm_head.weight, model.transformer.wte.weight)


def test_sharded_pickles_with_tied_weights(mount, source, no_pickles):
    original = tiny_gpt2()
    original.config.save_pretrained(source)
    state, weight_map = original.state_dict(), {}
    for number in (1, 2):
        name = f"pytorch_model-0000{number}-of-00002.bin"
        keys = list(state)[number - 1 :: 2]
        torch.save({key: state[key] for key in keys}, source / name)
        weight_map |= dict.fromkeys(keys, name)
    index = {"metadata": {}, "weight_map": weight_map}
    (source / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    assert_same_logits(load(mount(source) / "safetensors"), original)


@pytest.mark.parametrize("name", ["other.safetensors", "other.safetensors.index.json"])
def test_config_that_names_its_weights(mount, source, name, no_pickles):
    original = tiny_gpt2()
    save_pickled(original, source)
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"transformers_weights": name}))
    assert_same_logits(load(mount(source) / "safetensors"), original)


def test_pickled_adapter(mount, source, no_pickles):
    from peft import LoraConfig, PeftModel, get_peft_model

    lora = LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False)
    adapted = get_peft_model(tiny_gpt2(), lora).eval()
    adapted.save_pretrained(source, safe_serialization=False)
    assert (source / "adapter_model.bin").exists()
    loaded = PeftModel.from_pretrained(tiny_gpt2(), mount(source) / "safetensors")
    assert_same_logits(loaded, adapted)
    assert not torch.equal(loaded(TOKENS).logits, tiny_gpt2()(TOKENS).logits)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_average_of_twenty(mount, source, dtype):
    steps = range(1000, 21000, 1000)
    for step in steps:
        tiny_gpt2(step).to(dtype).save_pretrained(source / f"step_{step}")
    members = [{"path": f"/elsewhere/step_{step}", "step": step} for step in steps]
    record = {"method": "simple", "num_checkpoints": 20, "checkpoints": members}
    (source / "average.json").write_text(json.dumps(record))
    point = mount(source)

    stored = [load_file(source / f"step_{step}" / "model.safetensors") for step in steps]
    means = {}
    for name, last in stored[-1].items():
        total = sum(member[name].astype(np.float64) for member in stored)
        means[name] = (total / len(stored)).astype(last.dtype)
        assert np.load(point / "average" / "npy" / f"{name}.npy").tobytes() == means[name].tobytes()

    soup = tiny_gpt2().to(dtype)
    soup.load_state_dict({name: torch.from_numpy(mean) for name, mean in means.items()}, False)
    assert_same_logits(load(point / "average" / "safetensors"), soup)
    assert status(point)["problems"] == []


def test_numpy_maps_every_tensor(mount, source):
    torch.manual_seed(0)
    tensors = {
        "transposed": torch.randn(1300, 2100).t(),
        "permuted": torch.randn(20, 30, 9, 40).half().permute(3, 1, 0, 2),
        "bf16": torch.randn(300, 301).bfloat16(),
        "complex": torch.randn(5, dtype=torch.complex128),
        "mask": torch.randn(7) > 0,
        "scalar": torch.tensor(3),
        "many_axes": torch.ones([1] * 31 + [2]),
    }
    torch.save(tensors, source / "model.pt")
    point = mount(source)
    for name, tensor in tensors.items():
        expected = (tensor.float() if name == "bf16" else tensor).numpy()
        mapped = np.load(point / "npy" / f"{name}.npy", mmap_mode="r")
        np.testing.assert_array_equal(mapped, expected, strict=True)


def test_gguf_blocks_decode_bit_for_bit(mount, source):
    """Random bytes reach every grid point, and scales that are infinite or NaN."""
    rng = np.random.default_rng(0)
    writer, expected = gguf.GGUFWriter(source / "model.gguf", "test"), {}
    for kind in gguf.quants._type_traits:
        elements, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (512, 1024 // elements * size), np.uint8)
        writer.add_tensor(kind.name, blocks, raw_dtype=kind)
        with np.errstate(all="ignore"):
            expected[kind.name] = gguf.dequantize(blocks, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    point = mount(source)
    assert len(expected) >= 24
    for name, values in expected.items():
        served = np.fromfile(point / "f32" / f"{name}.f32", np.float32).reshape(values.shape)
        # Which of two NaNs a sum keeps is up to the compiler.
        both_nan = np.isnan(served) & np.isnan(values) if name in ("Q4_1", "Q5_1") else False
        assert np.all((served.view(np.uint32) == values.view(np.uint32)) | both_nan), name


def test_every_f16_decodes_as_in_numpy(mount, source):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16)
    save_file({"all": halves}, source / "model.safetensors")
    served = np.fromfile(mount(source) / "f32" / "all.f32", np.float32)
    np.testing.assert_array_equal(served, halves.astype(np.float32))
    assert np.array_equal(np.signbit(served), np.signbit(halves))


def test_pyarrow_reads_the_shards(mount, pytestconfig):
    fixture = pytestconfig.rootpath.parent / "fixtures" / "dataset"
    table = pyarrow.dataset.dataset(mount(fixture) / "dataset" / "shards").to_table()
    assert table.equals(pyarrow.parquet.read_table(fixture / "Maps & Mazes"))
    assert table["id"].to_pylist() == list(range(30))


def test_onnxruntime_runs_a_model_with_external_data(hub_model, mount, source):
    published = hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx" / "model.onnx"
    onnx.save(onnx.load(published), source / "model.onnx", save_as_external_data=True, location="w")
    ids = TOKENS.numpy()
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    served, expected = (
        onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)[0]
        for folder in (mount(source) / "files", source)
    )
    assert expected.shape == (1, 5, 384)
    np.testing.assert_array_equal(served, expected)
