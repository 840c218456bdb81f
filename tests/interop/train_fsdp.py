"""Trains a small Llama under FSDP on two CPU processes, in the current folder.

It leaves base/, a model with other weights, the torch.distributed checkpoint run/step-3/, and
logits.pt: some tokens and what the trained model makes of them.
"""

import os
import tempfile

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from transformers import LlamaConfig, LlamaForCausalLM

RANKS = 2
STEPS = 3
# An odd vocabulary makes uneven shards.
CONFIG = LlamaConfig(
    vocab_size=101,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=2,
    num_attention_heads=4,
    tie_word_embeddings=True,
)


def train(rank, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{meeting}/ranks", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG)
    for module in (*model.model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    torch.manual_seed(rank)
    for _ in range(STEPS):
        tokens = torch.randint(CONFIG.vocab_size, (2, 16))
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"app": {"model": weights, "optim": moments}}, checkpoint_id=f"run/step-{STEPS}")
    with torch.no_grad():
        logits = model.eval()(tokens).logits
    if rank == 0:
        LlamaForCausalLM(CONFIG).save_pretrained("base")
        torch.save((tokens, logits), "logits.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (folder,), RANKS, start_method="fork")
