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
OLD_PEERS = {"auto_gptq": "auto-gptq==0.7.1", "awq": "autoawq==0.2.9"}


def install_old_peers(folder: Path) -> None:
    """Their own requirements conflict with today's transformers, and one module of each will do."""
    sys.path.append(str(folder))
    missing = [pin for name, pin in OLD_PEERS.items() if not importlib.util.find_spec(name)]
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


PEERS: dict[str, tuple[str, Callable[[Parts], Call]]] = {
    "GPTQ": ("AutoGPTQ", gptq),
    "AWQ": ("AutoAWQ", awq),
    "NF4": ("bitsandbytes", nf4),
    "block FP8": ("compressed-tensors", fp8),
}
