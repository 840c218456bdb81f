"""merged/ and dequantized/ beside PEFT and each scheme's own dequantiser: make bench-derived"""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import harness
import numpy as np
import torch
from derived_peers import PEERS, install_lone_peers
from safetensors.torch import load_file

# A type's name in safetensors, a shape, and the bytes if they are not to be random.
Spec = tuple[str, tuple[int, ...], bytes | None]
WIDTHS = {"BF16": 2, "F16": 2, "F32": 4, "I32": 4, "U8": 1, "I8": 1, "F8_E4M3": 1, "F8_E8M0": 1}
WEIGHTS, SIDE, GROUP, RANK = 8, 4096, 128, 16
ONNX = "ONNX dynamic"
FILE = "safetensors/model.safetensors"
MERGE = """
import sys, peft, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="bfloat16")
peft.PeftModel.from_pretrained(model, sys.argv[2]).merge_and_unload().save_pretrained(sys.argv[3])
"""


def random_bytes(kind: str, count: int) -> bytes:
    """Small, finite values, repeated: no kernel's speed depends on them."""
    rng, period = np.random.default_rng(0), min(count, 1_000_003)
    if kind in ("I32", "U8", "I8", "F8_E4M3"):
        codes = rng.integers(0, 256, period * WIDTHS[kind], dtype=np.uint8)
        unit = (codes & 0xF7 if kind == "F8_E4M3" else codes).tobytes()
    else:
        dtype = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}[kind]
        values = torch.from_numpy(rng.uniform(0.001, 0.02, period)).to(dtype)
        unit = values.view(torch.uint8).numpy().tobytes()
    return bytes(unit * (count // period + 1))[: count * WIDTHS[kind]]


def write(path: Path, specs: Mapping[str, Spec], config: Mapping[str, Any], holes: bool) -> None:
    """With holes, what would be random is zero and takes no space."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, (kind, shape, _) in specs.items():
        start, end = end, end + math.prod(shape) * WIDTHS[kind]
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name, (kind, shape, data) in specs.items():
            file.seek(8 + len(text) + header[name]["data_offsets"][0])
            file.write(data or (b"" if holes else random_bytes(kind, math.prod(shape))))
        file.truncate(8 + len(text) + end)
    path.with_name(path.name.replace("model.safetensors", "config.json")).write_text(
        json.dumps(config)
    )


def write_llama(folder: Path, hidden: int, holes: bool) -> None:
    """0.9 GB at a width of 2048, with an adapter on every linear layer."""
    inner, layers, vocabulary = hidden * 11 // 4, 8, 10_000
    linear = {f"self_attn.{x}_proj": (hidden, hidden) for x in "qkvo"}
    linear |= {f"mlp.{x}_proj": (inner, hidden) for x in ("gate", "up")}
    linear |= {"mlp.down_proj": (hidden, inner)}
    shapes: dict[str, tuple[int, ...]] = {"model.norm": (hidden,)}
    shapes |= dict.fromkeys(("model.embed_tokens", "lm_head"), (vocabulary, hidden))
    adapter: dict[str, Spec] = {}
    for layer in (f"model.layers.{n}" for n in range(layers)):
        shapes |= {f"{layer}.{x}_layernorm": (hidden,) for x in ("input", "post_attention")}
        for name, (rows, columns) in linear.items():
            shapes[f"{layer}.{name}"] = rows, columns
            adapter[f"base_model.model.{layer}.{name}.lora_A.weight"] = "F32", (RANK, columns), None
            adapter[f"base_model.model.{layer}.{name}.lora_B.weight"] = "F32", (rows, RANK), None
    config = {
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": hidden // 128,
        "vocab_size": vocabulary,
        "tie_word_embeddings": False,
    }
    base: dict[str, Spec] = {f"{x}.weight": ("BF16", shape, None) for x, shape in shapes.items()}
    write(folder / "base/model.safetensors", base, config, holes)
    lora = {"peft_type": "LORA", "r": RANK, "lora_alpha": 32, "target_modules": list(linear)}
    write(folder / "adapter/adapter_model.safetensors", adapter, lora, holes)


def parts_of(scheme: str, rows: int) -> tuple[dict[str, Spec], dict[str, Any]]:
    """The parts of one weight [rows, SIDE], and the quantization_config."""
    groups = SIDE // GROUP
    if scheme == "NF4":
        settings = {"quant_type": "nf4", "blocksize": 64, "dtype": "bfloat16"}
        state = json.dumps(settings | {"shape": [rows, SIDE]}).encode()
        from bitsandbytes.functional import get_4bit_type

        return {
            "weight": ("U8", (rows * SIDE // 2, 1), None),
            "weight.absmax": ("F32", (rows * SIDE // 64,), None),
            "weight.quant_map": ("F32", (16,), get_4bit_type("nf4", "cpu").numpy().tobytes()),
            "weight.quant_state.bitsandbytes__nf4": ("U8", (len(state),), state),
        }, {"quant_method": "bitsandbytes"}
    if scheme == "block FP8":
        return {
            "weight": ("F8_E4M3", (rows, SIDE), None),
            "weight_scale_inv": ("F32", (rows // GROUP, groups), None),
        }, {"quant_method": "fp8", "weight_block_size": [GROUP, GROUP]}
    if scheme == "dividing FP8":
        return {
            "weight": ("F8_E4M3", (rows, SIDE), None),
            "weight_scale_inv": ("F32", (rows,), None),
        }, {"quant_method": "fp8", "weight_scale_semantics": "inverse"}
    powers = (rows, SIDE // 32), bytes([120]) * (rows * SIDE // 32)
    if scheme == "MXFP4":
        return {
            "weight_packed": ("U8", (rows, SIDE // 2), None),
            "weight_scale": ("U8", *powers),
        }, {"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"}
    if scheme == "MXFP8":
        return {
            "weight": ("F8_E4M3", (rows, SIDE), None),
            "weight_scale": ("U8", *powers),
        }, {"quant_method": "compressed-tensors", "format": "mxfp8-quantized"}
    if scheme == "DeepSeek V4":
        return {
            "weight": ("I8", (rows, SIDE // 2), None),
            "scale": ("F8_E8M0", *powers),
        }, {"quant_method": "fp8"}
    if scheme == "ModelOpt experts":
        return {
            "down_proj": ("U8", (rows // 2048, 1024, SIDE), None),
            "down_proj_weight_scale": ("F8_E4M3", (rows // 2048, 128, SIDE), None),
            "down_proj_weight_scale_2": ("F32", (), None),
        }, {"quant_method": "modelopt", "quant_algo": "NVFP4"}
    parts: dict[str, Spec] = {
        "qweight": ("I32", (SIDE, rows // 8), None),
        "qzeros": ("I32", (groups, rows // 8), None),
        "scales": ("F16", (groups, rows), None),
    }
    if scheme == "GPTQ":
        parts["qweight"] = "I32", (SIDE // 8, rows), None
        parts["g_idx"] = "I32", (SIDE,), (np.arange(SIDE, dtype="<i4") // GROUP).tobytes()
    return parts, {"quant_method": scheme.lower(), "bits": 4, "group_size": GROUP}


def write_quantised(folder: Path, scheme: str, rows: int, holes: bool) -> None:
    parts, settings = parts_of(scheme, rows)
    specs = {f"w{n}.{name}": spec for n in range(WEIGHTS) for name, spec in parts.items()}
    config = {"dtype": "bfloat16", "quantization_config": settings}
    write(folder / "model.safetensors", specs, config, holes)


def write_onnx(folder: Path, rows: int) -> list[Callable[[], Any]]:
    """As quantize_dynamic leaves a model. Gives ONNX Runtime's call for each of its weights."""
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

    arrays = {
        "quantized": np.frombuffer(random_bytes("I8", rows * SIDE), np.int8).reshape(rows, SIDE),
        "scale": np.full(SIDE, 0.01, np.float32),
        "zero_point": np.zeros(SIDE, np.int8),
    }
    names = [f"w{n}.weight" for n in range(WEIGHTS)]
    nodes = [
        helper.make_node("MatMulInteger", ["x", f"{name}_quantized"], [name]) for name in names
    ]
    parts = [
        numpy_helper.from_array(x, f"{name}_{key}") for name in names for key, x in arrays.items()
    ]
    folder.mkdir(parents=True)
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [], [], parts)), folder / "model.onnx"
    )
    described = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for key, x in (arrays | {"y": arrays["scale"]}).items()
    ]
    node = helper.make_node("DequantizeLinear", list(arrays), ["y"])
    graph = helper.make_graph([node], "g", described[:3], described[3:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return [lambda: session.run(None, arrays)] * WEIGHTS


class Bench:
    def __init__(self, weightfs: Path, work: Path, rounds: int) -> None:
        self.weightfs, self.work, self.rounds = weightfs, work, rounds
        self.point, self.output = work / "mnt", work / "output"
        self.report = harness.Report()
        self.point.mkdir(parents=True)

    def cat(self, source: Path, path: str, *options: str, to: Path) -> list[float]:
        self.output.unlink(missing_ok=True)
        with to.open("wb") as file:
            command: harness.Command = [self.weightfs, "cat", source, path, *options]
            return [harness.timed(lambda: subprocess.run(command, stdout=file, check=True))]

    def mount(self, source: Path, *options: str) -> harness.Command:
        return [self.weightfs, source, self.point, *options]

    def through_mount(self, source: Path, path: str, *options: str) -> list[float]:
        with harness.mounted(self.mount(source, *options), self.point):
            return [harness.run(["cat", self.point / path])]

    def peak(self, source: Path, path: str, *options: str) -> str:
        with harness.watched(self.mount(source, *options), self.point) as daemon:
            harness.run(["cat", self.point / path])
            return f"{daemon.peak_bytes() / 2**20:.0f} MiB"

    def one_row(self, work: str, source: Path, path: str, row_bytes: int, *options: str) -> None:
        """Each is the first read of the file in a new mount, with its open."""

        def read(whole: bool) -> None:
            with (self.point / path).open("rb", buffering=0) as file:
                if not whole:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
                    os.pread(file.fileno(), row_bytes, 1234 * row_bytes)
                while whole and file.readinto(buffer):
                    pass

        def measure(whole: bool) -> list[float]:
            with harness.mounted(self.mount(source, *options), self.point):
                (self.point / path).stat()
                return [harness.timed(lambda: read(whole))]

        buffer = np.empty(1 << 20, np.uint8)
        contenders = {"row": lambda: measure(False), "the whole weight": lambda: measure(True)}
        samples = harness.interleave(2 * self.rounds + 1, contenders)
        self.report.row(f"One row of {work}", samples, "row", "the whole weight")

    def merging(self) -> None:
        small, large = self.work / "lora", self.work / "lora-large"
        write_llama(small, 2048, holes=False)
        write_llama(large, 6784, holes=True)
        base, lora, path = small / "base", f"-olora={small}/adapter", f"merged/{FILE}"

        def peft() -> list[float]:
            shutil.rmtree(small / "out", ignore_errors=True)
            return [
                harness.run([sys.executable, "-c", MERGE, base, small / "adapter", small / "out"])
            ]

        contenders = {"ours": lambda: self.cat(base, path, lora, to=self.output), "PEFT": peft}
        samples = harness.interleave(min(self.rounds, 2), contenders)
        self.report.row("Merge a rank-16 adapter, 0.9 GB", samples, "ours", "PEFT", faster=True)
        ours, theirs = load_file(self.output), load_file(small / "out/model.safetensors")
        for name, tensor in theirs.items():
            torch.testing.assert_close(ours[name], tensor)

        contenders = {
            "merged": lambda: self.through_mount(base, path, lora),
            "unmerged": lambda: self.through_mount(base, FILE),
        }
        samples = harness.interleave(self.rounds, contenders)
        self.report.row("The same through a mount", samples, "merged", "unmerged")
        weight = "merged/params/model.layers.0.mlp.up_proj.weight.bf16"
        self.one_row("a merged weight", base, weight, 2 * 2048, lora)
        peaks = (
            self.peak(base, path, lora),
            self.peak(large / "base", path, f"-olora={large}/adapter"),
        )
        self.report.notes.append(
            "Merging: peak memory {}; at ten times the size, {}.".format(*peaks)
        )
        shutil.rmtree(small)

    def dequantising(self, scheme: str) -> None:
        source, large = self.work / scheme, self.work / f"{scheme}-large"
        weight, kind = "w0.down_proj" if "experts" in scheme else "w0.weight", "bf16"
        if scheme == ONNX:
            write_onnx(large, 5 * SIDE)
            library, calls, kind = "ONNX Runtime", write_onnx(source, SIDE // 2), "f32"
        else:
            write_quantised(source, scheme, SIDE, holes=False)
            write_quantised(large, scheme, 10 * SIDE, holes=True)
            stored = load_file(source / "model.safetensors")
            library, prepare = PEERS[scheme]
            calls = [
                prepare({key[3:]: x.clone() for key, x in stored.items() if key[1] == str(n)})
                for n in range(WEIGHTS)
            ]
        path = f"dequantized/{FILE}"
        contenders = {
            "null": lambda: self.cat(source, path, to=Path(os.devnull)),
            "file": lambda: self.cat(source, path, to=self.output),
            library: lambda: [harness.timed(lambda: [call() for call in calls])],
        }
        samples = harness.interleave(self.rounds, contenders)
        work = f"{scheme} to 256 MiB of {kind}"
        self.report.row(f"{work}, in a file", samples, "file", library, faster=True)
        self.report.row(f"{work}, to /dev/null", samples, "null", library, faster=True)
        self.one_row(scheme, source, f"dequantized/params/{weight}.{kind}", 2 * SIDE)
        peaks = self.peak(source, path), self.peak(large, path)
        self.report.notes.append(
            "{}: peak memory {}; with weights of ten times the size, {}.".format(scheme, *peaks)
        )
        shutil.rmtree(source)
        shutil.rmtree(large)

    def writing_alone(self) -> None:
        block = bytes(1 << 19)

        def write_file() -> None:
            with self.output.open("wb", buffering=0) as file:
                for _ in range(2 * WEIGHTS * SIDE * SIDE // len(block)):
                    file.write(block)

        samples = []
        for _ in range(self.rounds):
            self.output.unlink(missing_ok=True)
            samples.append(harness.timed(write_file))
        seconds = statistics.median(samples)
        self.report.notes.append(
            f"Writing 256 MiB of zeros to a file takes {1000 * seconds:.0f} ms."
        )


def main() -> None:
    parser = harness.argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["merge", *PEERS, ONNX], action="append")
    arguments = parser.parse_args()
    work = arguments.work / "data"
    shutil.rmtree(work, ignore_errors=True)
    bench = Bench(arguments.weightfs, work, arguments.rounds)
    install_lone_peers(arguments.work / "peers")
    bench.report.start()
    try:
        with harness.resident_free_memory():
            for name in arguments.only or ["merge", *PEERS, ONNX]:
                bench.merging() if name == "merge" else bench.dequantising(name)
            bench.writing_alone()
    finally:
        shutil.rmtree(work)
    bench.report.finish()


if __name__ == "__main__":
    main()
