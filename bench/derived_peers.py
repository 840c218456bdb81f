"""Each library's own CPU dequantiser, as a call that has its tensors in memory already."""

import importlib.machinery
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType

import torch

Parts = Mapping[str, torch.Tensor]
Call = Callable[[], torch.Tensor]
LONE_PEERS = {
    "auto_gptq": "auto-gptq==0.7.1",
    "awq": "autoawq==0.2.9",
    "modelopt": "nvidia-modelopt==0.49.0",
    "pulp": "pulp==3.3.2",
}


def install_lone_peers(folder: Path) -> None:
    """Their own requirements conflict with today's transformers, and one module of each will do."""
    sys.path.append(str(folder))
    missing = [pin for name, pin in LONE_PEERS.items() if not importlib.util.find_spec(name)]
    if missing:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--target", folder, *missing], check=True)
        importlib.invalidate_caches()


def module_alone(package: str, path: str) -> ModuleType:
    """Imports one file of a package without the package."""
    found = importlib.util.find_spec(package)
    assert found and found.origin
    file = str(Path(found.origin).parent / path)
    module = ModuleType(Path(path).stem)
    importlib.machinery.SourceFileLoader(module.__name__, file).exec_module(module)
    return module


def gptq(parts: Parts) -> Call:
    """AutoGPTQ dequantises only within a forward pass, which is given a single row."""
    module = module_alone("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")
    inputs, outputs = len(parts["g_idx"]), parts["scales"].shape[1]
    layer = module.QuantLinear(4, 128, inputs, outputs, False, weight_dtype=torch.bfloat16)
    layer.load_state_dict(parts)
    row = torch.ones(1, inputs, dtype=torch.bfloat16)
    return lambda: layer(row)


def awq(parts: Parts) -> Call:
    module = module_alone("awq", "utils/packing_utils.py")
    scales = parts["scales"].bfloat16()
    return lambda: module.dequantize_gemm(parts["qweight"], parts["qzeros"], scales, 4, 128)


def nf4(parts: Parts) -> Call:
    from bitsandbytes.functional import QuantState, dequantize_4bit

    rest = {name: tensor for name, tensor in parts.items() if name != "weight"}
    state = QuantState.from_dict(rest, torch.device("cpu"))
    return lambda: dequantize_4bit(parts["weight"], state)


def fp8(parts: Parts) -> Call:
    from compressed_tensors.quantization import QuantizationArgs
    from compressed_tensors.quantization.lifecycle.forward import dequantize

    settings = QuantizationArgs(type="float", strategy="block", block_structure=[128, 128])
    weight, scales = parts["weight"], parts["weight_scale_inv"]
    return lambda: dequantize(weight, scales, args=settings, dtype=torch.bfloat16)


def dividing_fp8(parts: Parts) -> Call:
    """The one division that GPTQModel's layer makes."""
    weight, scales = parts["weight"], parts["weight_scale_inv"].bfloat16()
    return lambda: weight.to(torch.bfloat16) / scales.view(-1, 1)


def microscaled(parts: Parts) -> Call:
    from compressed_tensors.compressors.mxfp4.base import MXFP4PackedCompressor
    from compressed_tensors.compressors.mxfp8.base import MXFP8QuantizationCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    four = "weight_packed" in parts
    scheme = preset_name_to_scheme("MXFP4A16" if four else "MXFP8A16", ["Linear"])
    compressor = MXFP4PackedCompressor if four else MXFP8QuantizationCompressor
    return lambda: compressor.decompress(dict(parts), scheme)["weight"]


def deepseek(parts: Parts) -> Call:
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    return lambda: Fp8Dequantize(None)._dequantize_one(parts["weight"], parts["scale"])


def modelopt_experts(parts: Parts) -> Call:
    """It unpacks the last axis, so it is given the experts turned, and need not turn them back."""
    vars(torch.jit).setdefault("script", lambda function: function)  # gone from PyTorch, and unused
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scales = (parts[f"down_proj{x}"].mT.contiguous() for x in ("", "_weight_scale"))
    tensor = NVFP4QTensor((*packed.shape[:2], 2 * packed.shape[2]), torch.bfloat16, packed)
    double = parts["down_proj_weight_scale_2"]
    return lambda: tensor.dequantize(scale=scales, double_scale=double, block_sizes={-1: 16})


PEERS: dict[str, tuple[str, Callable[[Parts], Call]]] = {
    "GPTQ": ("AutoGPTQ", gptq),
    "AWQ": ("AutoAWQ", awq),
    "NF4": ("bitsandbytes", nf4),
    "block FP8": ("compressed-tensors", fp8),
    "dividing FP8": ("PyTorch", dividing_fp8),
    "MXFP4": ("compressed-tensors", microscaled),
    "MXFP8": ("compressed-tensors", microscaled),
    "DeepSeek V4": ("transformers", deepseek),
    "ModelOpt experts": ("ModelOpt", modelopt_experts),
}
