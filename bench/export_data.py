"""Writes the steps that export.py times, and is its Python peer.

export_data.py megatron|fsdp FOLDER   FOLDER/step, the same at ten times the depth as FOLDER/deep,
                                      and their MODELs, FOLDER/step-base and FOLDER/deep-base
export_data.py convert STEP FILE      dcp.load, Megatron's mapping and save_file

A deep step names each stored chunk ten times. Optimizer state and MODEL's weights are holes.
"""

import argparse
import io
import json
import math
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint import filesystem, metadata

WIDTH, HEADS, GROUPS, HEAD, HIDDEN, VOCABULARY, PADDED = 2048, 16, 4, 128, 8192, 32000, 32256
LAYERS = {"megatron": 14, "fsdp": 6}
Shape = tuple[int, ...]
IN_LAYER: dict[str, Shape] = {
    "input_layernorm": (WIDTH,),
    "mlp.down_proj": (WIDTH, HIDDEN),
    "mlp.gate_proj": (HIDDEN, WIDTH),
    "mlp.up_proj": (HIDDEN, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "self_attn.k_proj": (GROUPS * HEAD, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.v_proj": (GROUPS * HEAD, WIDTH),
}
# Each one's shape in a layer, and the chunks that two tensor-parallel ranks make along which axis.
STACKS: dict[str, tuple[Shape, int, int]] = {
    "self_attention.linear_qkv.layer_norm_weight": ((WIDTH,), 1, 0),
    "self_attention.linear_qkv.weight": (((HEADS + 2 * GROUPS) * HEAD, WIDTH), 2, 0),
    "self_attention.linear_proj.weight": ((WIDTH, WIDTH), 2, 1),
    "mlp.linear_fc1.layer_norm_weight": ((WIDTH,), 1, 0),
    "mlp.linear_fc1.weight": ((2 * HIDDEN, WIDTH), 4, 0),
    "mlp.linear_fc2.weight": ((WIDTH, HIDDEN), 2, 1),
}


def model_shapes(layers: int) -> Iterator[tuple[str, Shape]]:
    yield "lm_head.weight", (VOCABULARY, WIDTH)
    yield "model.embed_tokens.weight", (VOCABULARY, WIDTH)
    for layer in range(layers):
        for name, shape in IN_LAYER.items():
            yield f"model.layers.{layer}.{name}.weight", shape
    yield "model.norm.weight", (WIDTH,)


def write_base(folder: Path, layers: int) -> None:
    folder.mkdir(parents=True)
    table, end = {}, 0
    for name, shape in model_shapes(layers):
        start, end = end, end + 2 * math.prod(shape)
        table[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    header = json.dumps(table).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(8 + len(header) + end)
    config = {"model_type": "llama", "hidden_size": WIDTH, "num_hidden_layers": layers}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": GROUPS}
    (folder / "config.json").write_text(json.dumps(config))


class Step:
    """A torch.distributed checkpoint, written chunk by chunk without a process for each rank."""

    def __init__(self, folder: Path, dtype: torch.dtype, written: dict[object, object]) -> None:
        folder.mkdir(parents=True)
        self.folder, self.dtype, self.written = folder, dtype, written
        self.tensors: dict[str, metadata.TensorStorageMetadata] = {}
        self.places: dict[metadata.MetadataIndex, object] = {}

    def store(self, rank: int, sizes: list[int], hole: bool) -> object:
        path = self.folder / f"__{rank}_0.distcp"
        with path.open("ab") as file:
            start, saved = file.tell(), io.BytesIO()
            if not hole:
                torch.save(torch.empty(sizes, dtype=self.dtype).uniform_(-1, 1), saved)
            length = file.write(saved.getbuffer()) or 4 * math.prod(sizes) + 1500
            file.truncate(start + length)
        return filesystem._StorageInfo(path.name, start, length)

    def add(self, name: str, shape: Shape, start: list[int], sizes: list[int], key: Shape) -> None:
        """Chunks with one key, which starts with their rank, are stored once."""
        properties = metadata.TensorProperties(self.dtype)
        blank = metadata.TensorStorageMetadata(properties, torch.Size(shape), [])
        chunks = self.tensors.setdefault(name, blank).chunks
        if key not in self.written:
            self.written[key] = self.store(key[0], sizes, hole="optim" in name)
        self.places[metadata.MetadataIndex(name, start, len(chunks))] = self.written[key]
        chunks.append(metadata.ChunkStorageMetadata(torch.Size(start), torch.Size(sizes)))

    def add_rows(self, name: str, shape: Shape, first_rank: int, key: int) -> None:
        for half in range(2):
            start = [half * shape[0] // 2] + [0] * len(shape[1:])
            self.add(name, shape, start, [shape[0] // 2, *shape[1:]], (first_rank + half, key))

    def finish(self) -> None:
        with (self.folder / ".metadata").open("wb") as file:
            pickle.dump(metadata.Metadata(dict(self.tensors), storage_data=self.places), file)


def write_megatron(step: Step, layers: int) -> None:
    step.add_rows("embedding.word_embeddings.weight", (PADDED, WIDTH), 0, 0)
    for layer in range(layers):
        stored = layer % LAYERS["megatron"]
        stage = 2 * stored // LAYERS["megatron"]
        for number, (name, (shape, parts, axis)) in enumerate(STACKS.items()):
            for part in range(parts):
                start, sizes = [layer] + [0] * len(shape), [1, *shape]
                sizes[1 + axis] //= parts
                start[1 + axis] = part * sizes[1 + axis]
                key = (2 * stage + part % 2, stored, number, part)
                step.add(f"decoder.layers.{name}", (layers, *shape), start, sizes, key)
    step.add_rows("decoder.final_layernorm.weight", (WIDTH,), 2, 1)
    step.add_rows("output_layer.weight", (PADDED, WIDTH), 2, 2)
    args = argparse.Namespace(num_layers=layers, num_attention_heads=HEADS, kv_channels=HEAD)
    torch.save({"args": args}, step.folder / "common.pt")


def write_fsdp(step: Step, layers: int) -> None:
    for name, shape in model_shapes(layers):
        parts = [str(int(x) % LAYERS["fsdp"]) if x.isdigit() else x for x in name.split(".")]
        for form in ("model.{}", "optim.state.{}.exp_avg", "optim.state.{}.exp_avg_sq"):
            step.add_rows("app." + form.format(name), shape, 0, hash((form, *parts)))


def write(kind: str, folder: Path) -> None:
    written: dict[object, object] = {}
    for name, layers in (("step", LAYERS[kind]), ("deep", 10 * LAYERS[kind] + 20)):
        step = Step(folder / name, torch.float32 if kind == "fsdp" else torch.bfloat16, written)
        (write_fsdp if kind == "fsdp" else write_megatron)(step, layers)
        step.finish()
        write_base(folder / f"{name}-base", layers)
    for path in (folder / "step").glob("*.distcp"):
        os.link(path, folder / "deep" / path.name)


def convert(step: Path, output: Path) -> None:
    entries = dcp.FileSystemReader(step).read_metadata().state_dict_metadata
    state = {name: torch.empty(e.size, dtype=e.properties.dtype) for name, e in entries.items()}
    dcp.load(state, checkpoint_id=step)
    model = {
        "model.embed_tokens.weight": state["embedding.word_embeddings.weight"][:VOCABULARY],
        "lm_head.weight": state["output_layer.weight"][:VOCABULARY],
        "model.norm.weight": state["decoder.final_layernorm.weight"],
    }
    stacks = [state[f"decoder.layers.{name}"] for name in STACKS]
    for layer, (norm, qkv, out, mlp_norm, fc1, fc2) in enumerate(zip(*stacks, strict=True)):
        parts = qkv.unflatten(0, (GROUPS, -1)).split([HEADS // GROUPS * HEAD, HEAD, HEAD], 1)
        q, k, v = (part.flatten(0, 1) for part in parts)
        tensors = (norm, fc2, *fc1.chunk(2), mlp_norm, k, out, q, v)
        for name, tensor in zip(IN_LAYER, tensors, strict=True):
            model[f"model.layers.{layer}.{name}.weight"] = tensor.contiguous()
    save_file(model, output, {"format": "pt"})


if __name__ == "__main__":
    if sys.argv[1] == "convert":
        convert(Path(sys.argv[2]), Path(sys.argv[3]))
    else:
        write(sys.argv[1], Path(sys.argv[2]))
