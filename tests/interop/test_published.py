"""Published models, as they are downloaded and as each library saves them."""

import gguf
import numpy as np
import onnx
import pytest
import reference
import torch
from safetensors.numpy import load_file
from served import assert_serves, states, status

GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
each_model = pytest.mark.parametrize("name", [GPT2, MINILM], ids=["gpt2", "minilm"])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


@pytest.mark.parametrize("encoding", ["raw", "f32-to-bf16"])
def test_tvm_cache(hub_model, mount, source, encoding, capsys):
    from tvm.contrib import tvmjs

    weights = load_file(hub_model("distilbert/distilgpt2") / "model.safetensors")
    tvmjs.dump_tensor_cache(weights, str(source), encoding, show_progress=False)
    capsys.readouterr()
    point = mount(source)
    assert_serves(point, reference.read_tvm(source))
    assert {state for path, state in states(point).items() if "shard" in path} == {"verified"}
    assert status(point)["problems"] == []


@each_model
def test_hub_cache(hub_model, mount, name):
    snapshot = hub_model(name)
    point = mount(snapshot)
    served = point / "checkpoints" / "model"
    assert_serves(served, reference.read_safetensors(snapshot / "model.safetensors"))
    assert states(point)["model.safetensors"] == "verified"


def test_published_onnx_export(hub_model, mount):
    path = hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx" / "model.onnx"
    assert_serves(mount(path), reference.read_onnx(path))


def test_onnx_export_with_external_data(hub_model, mount, source):
    model = onnx.load(hub_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx") / "onnx/model.onnx")
    onnx.save(model, source / "model.onnx", save_as_external_data=True, location="weights")
    assert_serves(mount(source), reference.read_onnx(source / "model.onnx"))


@each_model
@pytest.mark.parametrize("layout", ["zip", "legacy", "module"])
def test_saved_by_torch(hub_model, mount, source, name, layout):
    from transformers import AutoModel

    model = AutoModel.from_pretrained(hub_model(name))
    path = source / "pytorch_model.bin"
    saved = model if layout == "module" else model.state_dict()
    torch.save(saved, path, _use_new_zipfile_serialization=layout != "legacy")
    assert_serves(mount(source), reference.read_torch(path))


@each_model
def test_saved_by_gguf(hub_model, mount, source, name):
    kinds = [gguf.GGMLQuantizationType[kind] for kind in ("F16", "Q8_0", "Q4_0", "BF16")]
    writer = gguf.GGUFWriter(source / "model.gguf", "test", split_max_tensors=60)
    writer.add_token_list([f"token{i}" for i in range(50000)])
    for index, (key, array) in enumerate(load_file(hub_model(name) / "model.safetensors").items()):
        if array.ndim == 2 and array.dtype == np.float32:
            kind = kinds[index % len(kinds)]
            writer.add_tensor(key, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(key, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    parts = sorted(source.iterdir())
    assert len(parts) > 1
    assert_serves(mount(source), (tensor for part in parts for tensor in reference.read_gguf(part)))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_saved_by_numpy(hub_model, mount, source, save):
    save(source / "model.npz", **load_file(hub_model(MINILM) / "model.safetensors"))
    assert_serves(mount(source), reference.read_npz(source / "model.npz"))
