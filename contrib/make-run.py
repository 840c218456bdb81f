#!/usr/bin/env python3
"""Trains a small Llama on this manual's text, and saves the run that docs/moves.png shows.

usage: contrib/make-run.py RUN && weightfs diff RUN --png docs/moves.png

The learning rate warms up and then decays. The two lowest layers are frozen for the first half.
"""

import math
import sys
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

STEPS, SAVE_EVERY, WARM_UP, CONTEXT = 240, 10, 40, 48


def main() -> None:
    torch.manual_seed(0)
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    text = torch.tensor(list(b"".join(page.read_bytes() for page in pages)))
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=8,
        num_attention_heads=4,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, STEPS + 1):
        rate = min(step / WARM_UP, 0.55 + 0.45 * math.cos(math.pi * step / STEPS))
        optimizer.param_groups[0]["lr"] = 3e-3 * rate
        model.model.layers[:2].requires_grad_(step > STEPS // 2)
        starts = torch.randint(len(text) - CONTEXT, (8, 1))
        batch = text[starts + torch.arange(CONTEXT)]
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        if step % SAVE_EVERY == 0:
            model.save_pretrained(Path(sys.argv[1], f"step_{step}"))


if __name__ == "__main__":
    main()
