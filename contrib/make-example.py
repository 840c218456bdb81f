#!/usr/bin/env python3
"""Writes contrib/example, the model that the docs use. Needs torch and safetensors."""

import hashlib
import json
from pathlib import Path

import torch
from safetensors.torch import save_file


def ramp(*shape: int) -> torch.Tensor:
    """0, 0.25, 0.5 and so on: exact in every type used here, and easy to know in a dump."""
    return torch.arange(torch.Size(shape).numel()).reshape(shape) / 4


def main() -> None:
    folder = Path(__file__).parent / "example"
    folder.mkdir(exist_ok=True)
    tensors = {
        "embed.weight": ramp(16, 4),
        "layer.0.weight": ramp(4, 4).half(),
        "layer.0.bias": ramp(4) - 1,
        "head.weight": ramp(16, 4).bfloat16(),
    }
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps({"hidden_size": 4, "vocab_size": 16}) + "\n")
    with (folder / "SHA256SUMS").open("w") as sums:
        for name in ("config.json", "model.safetensors"):
            print(hashlib.sha256((folder / name).read_bytes()).hexdigest(), "", name, file=sums)


if __name__ == "__main__":
    main()
