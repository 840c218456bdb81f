"""Trains small models with megatron-core on two CPU processes, which share each layer.

For each KIND among its arguments it leaves KIND/base, a model with other weights, the step
KIND/run/iter_0000003, and KIND/logits.pt: some tokens and what the trained model makes of them.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoModelForCausalLM

torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
torch.Tensor.cuda = lambda self, *_, **__: self
torch.jit.script = torch.compile = lambda function=None, **_: function or (lambda inner: inner)

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel  # noqa: E402
from megatron.core.models.gpt import GPTModel  # noqa: E402
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402
from megatron.core.transformer.moe import moe_utils  # noqa: E402

moe_utils.te_general_gemm = None  # it is left undefined without Transformer Engine

RANKS, STEPS, VOCABULARY, PADDED = 2, 3, 21, 24
SIZES = {"hidden_size": 8, "num_attention_heads": 4}
# What transformers and Megatron call the same things.
KINDS = {
    "llama": ({}, {}),
    "qwen2": ({"tie_word_embeddings": True}, {"add_qkv_bias": True}),
    "qwen3_moe": (
        {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 4},
        {"num_moe_experts": 3, "moe_router_topk": 2, "moe_ffn_hidden_size": 4},
    ),
}


def template(kind):
    return AutoConfig.for_model(
        kind,
        **SIZES | KINDS[kind][0],
        vocab_size=VOCABULARY,
        num_hidden_layers=2,
        num_key_value_heads=2,
        head_dim=4,
        intermediate_size=12,
        rms_norm_eps=1e-5,
    )


def settings_of(kind):
    return SIZES | KINDS[kind][1] | {
        "num_layers": 2,
        "num_query_groups": 2,
        "kv_channels": 4,
        "ffn_hidden_size": 12,
        "normalization": "RMSNorm",
        "layernorm_epsilon": 1e-5,
        "qk_layernorm": kind == "qwen3_moe",
        "moe_router_pre_softmax": True,
        "add_bias_linear": False,
        "rotary_interleaved": False,
    }  # fmt: skip


def build(kind, tied):
    config = TransformerConfig(
        **settings_of(kind),
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        tensor_model_parallel_size=RANKS,
        use_cpu_initialization=True,
        init_method_std=0.3,
        hidden_dropout=0.0,
        attention_dropout=0.0,
    )
    layer = get_gpt_layer_local_spec(
        config.num_moe_experts, qk_layernorm=config.qk_layernorm, normalization="RMSNorm"
    )
    return GPTModel(
        config,
        layer,
        PADDED,
        16,
        parallel_output=False,
        share_embeddings_and_output_weights=tied,
        position_embedding_type="rope",
    )


def train(kind):
    torch.manual_seed(0)
    tied = template(kind).tie_word_embeddings
    # In training mode, experts on two ranks insist on sequence parallelism, which needs CUDA.
    model = build(kind, tied).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)
    positions = torch.arange(16).expand(2, 16)
    mask = torch.ones(1, 1, 16, 16).triu(1).bool()
    for _ in range(STEPS):
        tokens = torch.randint(VOCABULARY, (2, 16))
        logits = model(tokens, positions, mask)
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten()).backward()
        for weight in model.parameters():
            if not getattr(weight, "tensor_model_parallel", False):
                dist.all_reduce(weight.grad)
        optimizer.step()
        optimizer.zero_grad()
    args = argparse.Namespace(
        **settings_of(kind),
        group_query_attention=True,
        swiglu=True,
        rotary_base=10000,
        untie_embeddings_and_output_weights=not tied,
        params_dtype=torch.float32,
    )
    step = Path(kind, "run", f"iter_{STEPS:07}")
    step.mkdir(parents=True, exist_ok=True)
    dist.barrier()
    dist_checkpointing.save({"args": args, "model": model.sharded_state_dict()}, str(step))
    with torch.no_grad():
        logits = model(tokens, positions, mask)[..., :VOCABULARY]
    if dist.get_rank() == 0:
        (step.parent / "latest_checkpointed_iteration.txt").write_text(str(STEPS))
        AutoModelForCausalLM.from_config(template(kind)).save_pretrained(f"{kind}/base")
        torch.save((tokens, logits), f"{kind}/logits.pt")


def run_rank(rank, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}/ranks", rank=rank, world_size=RANKS)
    parallel_state.initialize_model_parallel(RANKS)
    tracker = type(tensor_parallel.get_cuda_rng_tracker())
    with mock.patch.object(tracker, "fork", lambda *_: contextlib.nullcontext()):
        for kind in sys.argv[1:]:
            train(kind)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(run_rank, (folder,), RANKS, start_method="fork")
