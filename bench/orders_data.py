"""One weight of a real shape for each kind of reader that orders.py tries."""

import io
import json
import math
import pickle
import random
import struct
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import zstandard

Shape = tuple[int, int]
SHAPES: list[Shape] = [
    *[(4096, 4096), (14336, 4096), (4096, 14336), (18944, 3584), (3584, 18944)],  # 8B
    *[(8192, 8192), (28672, 8192), (8192, 28672)],  # 70B
    *[(2048, 7168), (7168, 2048), (16384, 6144), (98304, 2048)],  # experts, alone and stacked
]
WIDTHS = {"BF16": 2, "F16": 2, "F32": 4, "I32": 4, "U32": 4, "U8": 1, "I8": 1, "F8_E4M3": 1}
# A type's name in safetensors, a shape, and the bytes if filler will not do.
Spec = tuple[str, tuple[int, ...]] | tuple[str, tuple[int, ...], bytes]
# Every byte is that of a small, finite float of any type, and compresses about as weights do.
UNIT = bytes(random.Random(0).choices(range(0x20, 0x3C), k=(3 << 20) + 1001))
SCHEMES = ["gptq", "awq", "nf4", "int8", "fp8", "nvfp4", "mxfp4", "mlx", "int4", "modelopt"]
MODULE = "model.layers.0.self_attn.q_proj"


@dataclass
class Weight:
    """Where to find it, once its model has been written to a folder's "model"."""

    path: str = f"params/{MODULE}.weight.bf16"
    options: list[str] = field(default_factory=list)
    checkpoint: str = ""


def filler(size: int) -> Iterator[bytes]:
    return (UNIT[: size - at] for at in range(0, size, len(UNIT)))


def put_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def put_safetensors(path: Path, specs: Mapping[str, Spec]) -> None:
    header, sizes = {}, [0]
    for name, spec in specs.items():
        kind, shape = spec[:2]
        sizes.append(sizes[-1] + math.prod(shape) * WIDTHS[kind])
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": sizes[-2:]}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for spec, start, end in zip(specs.values(), sizes, sizes[1:], strict=False):
            file.writelines(spec[2:] or filler(end - start))


def plain(folder: Path, shape: Shape, name: str = "model") -> Weight:
    put_safetensors(folder / name / "model.safetensors", {f"{MODULE}.weight": ("BF16", shape)})
    return Weight()


def npz(folder: Path, shape: Shape, transposed: bool = False, deflate: bool = False) -> Weight:
    text = repr({"descr": "<f2", "fortran_order": transposed, "shape": shape}).ljust(117) + "\n"
    method = zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED
    (folder / "model").mkdir(parents=True)
    with (
        zipfile.ZipFile(folder / "model/model.npz", "w", method, compresslevel=1) as archive,
        archive.open("w.npy", "w") as member,
    ):
        member.write(b"\x93NUMPY\1\0v\0" + text.encode())
        member.writelines(filler(2 * math.prod(shape)))
    return Weight("params/w.f16")


def orbax(folder: Path, shape: Shape, cuts: Shape, zstd: bool = False) -> Weight:
    model, chunk = folder / "model", [shape[0] // cuts[0], shape[1] // cuts[1]]
    key = {"key_metadata": [{"key": "w", "key_type": 2}]}
    tree = {"('w',)": key | {"value_metadata": {"value_type": "jax.Array"}}}
    put_json(model / "_METADATA", {"use_zarr3": False, "tree_metadata": tree})
    array = {"shape": shape, "chunks": chunk, "dtype": "<f2", "order": "C", "zarr_format": 2}
    array |= {"compressor": {"id": "zstd", "level": 1} if zstd else None}
    array |= {"dimension_separator": ".", "fill_value": None, "filters": None}
    put_json(model / "w/.zarray", array)
    data = b"".join(filler(2 * math.prod(chunk)))
    data = zstandard.compress(data, 1) if zstd else data
    for index in range(math.prod(cuts)):
        (model / f"w/{index // cuts[1]}.{index % cuts[1]}").write_bytes(data)
    return Weight("params/w.f16")


def dcp(folder: Path, shape: Shape, cuts: Shape) -> Weight:
    """As torch.distributed.checkpoint saves it from so many ranks, each chunk with its CRC."""
    import torch
    from torch.distributed.checkpoint import filesystem, metadata

    size = torch.Size([shape[0] // cuts[0], shape[1] // cuts[1]])
    data, saved = bytearray(b"".join(filler(2 * size.numel()))), io.BytesIO()
    torch.save(torch.frombuffer(data, dtype=torch.float16).reshape(size), saved)
    (folder / "model").mkdir(parents=True)
    chunks, places = [], {}
    for rank in range(math.prod(cuts)):
        corner = torch.Size([rank // cuts[1] * size[0], rank % cuts[1] * size[1]])
        path = f"__{rank}_0.distcp"
        (folder / "model" / path).write_bytes(saved.getbuffer())
        chunks.append(metadata.ChunkStorageMetadata(corner, size))
        key = metadata.MetadataIndex("w", corner, rank)
        places[key] = filesystem._StorageInfo(path, 0, saved.tell())
    properties = metadata.TensorProperties(torch.float16)
    tensor = metadata.TensorStorageMetadata(properties, torch.Size(shape), chunks)
    index = metadata.Metadata({"w": tensor}, storage_data=places)
    (folder / "model/.metadata").write_bytes(pickle.dumps(index))
    return Weight("params/w.f16")


def packed_parts(scheme: str, rows: int, columns: int) -> tuple[dict[str, Spec], dict[str, Any]]:
    """The parts of one weight, and the quantization_config."""
    groups = columns // 128
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16", "shape": [rows, columns]}
    text = json.dumps(state).encode()
    grouped: dict[str, Spec] = {
        "qzeros": ("I32", (groups, rows // 8)),
        "scales": ("F16", (groups, rows)),
    }
    parts: dict[str, dict[str, Spec]] = {
        "gptq": grouped | {"qweight": ("I32", (columns // 8, rows))},
        "awq": grouped | {"qweight": ("I32", (columns, rows // 8))},
        "nf4": {
            "weight": ("U8", (rows * columns // 2, 1)),
            "weight.absmax": ("F32", (rows * columns // 64,)),
            "weight.quant_map": ("F32", (16,)),
            "weight.quant_state.bitsandbytes__nf4": ("U8", (len(text),), text),
        },
        "int8": {"weight": ("I8", (rows, columns)), "SCB": ("F32", (rows,))},
        "fp8": {
            "weight": ("F8_E4M3", (rows, columns)),
            "weight_scale_inv": ("F32", (rows // 128, groups)),
        },
        "nvfp4": {
            "weight_packed": ("U8", (rows, columns // 2)),
            "weight_scale": ("F8_E4M3", (rows, columns // 16)),
            "weight_global_scale": ("F32", (1,)),
        },
        "mxfp4": {
            "weight_blocks": ("U8", (1, columns, rows // 32, 16)),
            "weight_scales": ("U8", (1, columns, rows // 32)),
        },
        "mlx": {
            "weight": ("U32", (rows, columns // 8)),
            "scales": ("BF16", (rows, groups)),
            "biases": ("BF16", (rows, groups)),
        },
        "int4": {
            "weight_packed": ("I32", (rows, columns // 8)),
            "weight_scale": ("BF16", (rows, groups)),
            "weight_shape": ("I32", (2,), struct.pack("<2i", rows, columns)),
        },
        "modelopt": {
            "weight": ("U8", (rows, columns // 2)),
            "weight_scale": ("F8_E4M3", (rows, columns // 16)),
            "weight_scale_2": ("F32", ()),
        },
    }
    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    integers = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}
    settings: dict[str, dict[str, Any]] = {
        "nf4": {"quant_method": "bitsandbytes"},
        "int8": {"quant_method": "bitsandbytes", "load_in_8bit": True},
        "fp8": {"quant_method": "fp8", "weight_block_size": [128, 128]},
        "nvfp4": {
            "quant_method": "compressed-tensors",
            "format": "nvfp4-pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        },
        "int4": {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": integers}},
        },
        "modelopt": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        "mxfp4": {"quant_method": "mxfp4"},
        "mlx": {"bits": 4, "group_size": 128},
    }
    return parts[scheme], settings.get(
        scheme, {"quant_method": scheme, "bits": 4, "group_size": 128}
    )


def packed(folder: Path, shape: Shape, scheme: str) -> Weight:
    parts, settings = packed_parts(scheme, *shape)
    specs = {f"{MODULE}.{name}": spec for name, spec in parts.items()}
    put_safetensors(folder / "model/model.safetensors", specs)
    key = "quantization" if scheme == "mlx" else "quantization_config"
    put_json(folder / "model/config.json", {"dtype": "bfloat16", key: settings})
    return Weight(f"dequantized/params/{MODULE}.weight.bf16", checkpoint="dequantized")


def mlc(folder: Path, shape: Shape) -> Weight:
    """In q4f16_0, which stores a weight transposed."""
    records, end = [], 0
    for name, kind, width, group in [("q_weight", "uint32", 4, 8), ("q_scale", "float16", 2, 32)]:
        size = math.prod(shape) // group * width
        record = {"name": f"{MODULE}.{name}", "shape": [shape[1] // group, shape[0]], "dtype": kind}
        records.append(record | {"format": "raw", "nbytes": size, "byteOffset": end})
        end += size
    shard = {"dataPath": "0.bin", "format": "raw-shard", "nbytes": end, "records": records}
    put_json(folder / "model/ndarray-cache.json", {"records": [shard]})
    with (folder / "model/0.bin").open("wb") as file:
        file.writelines(filler(end))
    put_json(folder / "model/mlc-chat-config.json", {"quantization": "q4f16_0"})
    return Weight(f"dequantized/params/{MODULE}.weight.f16", checkpoint="dequantized")


def onnx_linear(folder: Path, shape: Shape) -> Weight:
    """TensorFlow Lite's constants are decoded by the same code."""
    import onnx
    from onnx import TensorProto, helper

    def constant(name: str, kind: int, *sizes: int) -> TensorProto:
        data = b"".join(filler(math.prod(sizes) * (4 if kind == TensorProto.FLOAT else 1)))
        return helper.make_tensor(f"w_{name}", kind, sizes, data, raw=True)

    parts = [constant("quantized", TensorProto.INT8, *shape)]
    parts += [constant("scale", TensorProto.FLOAT, shape[1])]
    parts += [constant("zero_point", TensorProto.INT8, shape[1])]
    node = helper.make_node("MatMulInteger", ["x", "w_quantized"], ["y"])
    (folder / "model").mkdir(parents=True)
    graph = helper.make_graph([node], "g", [], [], parts)
    onnx.save(helper.make_model(graph), folder / "model/model.onnx")
    return Weight("dequantized/params/w.f32", checkpoint="dequantized")


def merged(folder: Path, shape: Shape, rank: int) -> Weight:
    plain(folder, shape)
    factors: dict[str, Spec] = {
        f"base_model.model.{MODULE}.lora_A.weight": ("BF16", (rank, shape[1])),
        f"base_model.model.{MODULE}.lora_B.weight": ("BF16", (shape[0], rank)),
    }
    put_safetensors(folder / "adapter/adapter_model.safetensors", factors)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank}
    put_json(folder / "adapter/adapter_config.json", config)
    return Weight(f"merged/params/{MODULE}.weight.bf16", [f"lora={folder}/adapter"], "merged")


def average(folder: Path, shape: Shape) -> Weight:
    for step in range(4):
        plain(folder, shape, f"model/step_{step}")
    return Weight(f"average/params/{MODULE}.weight.bf16", ["average=step_*"], "average")


def put_gguf(folder: Path, shape: Shape, ggml_type: int, size: int) -> None:
    """One query weight, whose rows llama.cpp has permuted."""

    def text(word: str) -> bytes:
        return struct.pack("<Q", len(word)) + word.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 2)
    header += text("general.architecture") + struct.pack("<I", 8) + text("llama")
    header += text("llama.attention.head_count") + struct.pack("<II", 4, shape[0] // 128)
    header += text("blk.0.attn_q.weight") + struct.pack("<IQQIQ", 2, *shape[::-1], ggml_type, 0)
    (folder / "model").mkdir(parents=True)
    with (folder / "model/model.gguf").open("wb") as file:
        file.writelines([header, bytes(-len(header) % 32), *filler(size)])


def q4_k(folder: Path, shape: Shape) -> Weight:
    put_gguf(folder, shape, 12, math.prod(shape) // 256 * 144)
    return Weight("f32/blk.0.attn_q.weight.f32")


def like(folder: Path, shape: Shape) -> Weight:
    heads = shape[0] // 128
    put_gguf(folder, shape, 30, 2 * math.prod(shape))
    plain(folder, shape, "base")
    put_json(folder / "base/config.json", {"model_type": "llama", "num_attention_heads": heads})
    return Weight(options=[f"like={folder}/base"])


KINDS: dict[str, Callable[[Path, Shape], Weight]] = {
    "slice": plain,
    "strided": partial(npz, transposed=True),
    "rows": partial(orbax, cuts=(64, 1)),
    "columns4": partial(orbax, cuts=(1, 4)),
    "columns64": partial(orbax, cuts=(1, 64)),
    "dcp-rows": partial(dcp, cuts=(64, 1)),
    "dcp-columns": partial(dcp, cuts=(1, 8)),
    "deflate": partial(npz, deflate=True),
    "zstd": partial(orbax, cuts=(1, 1), zstd=True),
    "zstd-columns": partial(orbax, cuts=(1, 64), zstd=True),
    **{scheme: partial(packed, scheme=scheme) for scheme in SCHEMES},
    "mlc": mlc,
    "onnx": onnx_linear,
    "q4_k": q4_k,
    **{f"merge{rank}": partial(merged, rank=rank) for rank in [16, 128, 512]},
    "average": average,
    "like": like,
}
