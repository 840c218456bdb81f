"""Writes the checkpoints that sharded.py times: sharded_data.py KIND FOLDER

This is a program of its own, so that PyTorch's memory is not counted against what that one starts.
"""

import gc
import io
import os
import pickle
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import filesystem, metadata
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

RANKS = 2
LAYERS, WIDTH = 16, 4096  # 1 GiB of float32
MANY_TENSORS, MANY_COLUMNS = 1000, 64


def layer(index: int) -> torch.Tensor:
    return torch.rand(WIDTH, WIDTH, generator=torch.Generator().manual_seed(index))


def write_dcp(folder: Path) -> None:
    """Even layers are cut along rows, and odd ones along columns."""
    mesh = init_device_mesh("cpu", (RANKS,))
    state = {
        f"{i}.weight": distribute_tensor(layer(i), mesh, [Shard(i % 2)], src_data_rank=None)
        for i in range(LAYERS)
    }
    dcp.save(state, checkpoint_id=folder)


def write_zero3(folder: Path) -> None:
    import deepspeed

    # Its shared-memory transport would have to be compiled first.
    deepspeed.ops.__compatible_ops__.clear()
    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1, bias=False) for _ in range(LAYERS)))
    for i, linear in enumerate(model):
        linear.weight.data = layer(i)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000},
    }
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    engine.save_checkpoint(folder, tag="step")


def run_rank(rank: int, kind: str, folder: Path, meeting: str) -> None:
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(RANKS)}
    os.environ |= {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
    dist.init_process_group("gloo", f"file://{meeting}/ranks", rank=rank, world_size=RANKS)
    (write_dcp if kind == "dcp" else write_zero3)(folder)
    dist.destroy_process_group()


def write_many(folder: Path, ranks: int) -> None:
    """Each rank has a row of each tensor. Only the last tensor's chunks are more than holes."""
    folder.mkdir(parents=True)
    names = [f"model.layers.{i}.mlp.weight" for i in range(MANY_TENSORS)]
    places = {}
    for rank in range(ranks):
        saved, path = io.BytesIO(), f"__{rank}_0.distcp"
        torch.save(torch.full((1, MANY_COLUMNS), float(rank)), saved)
        length = saved.tell()
        with (folder / path).open("wb") as file:
            file.seek((MANY_TENSORS - 1) * length)
            file.write(saved.getvalue())
        # Each rank sends its own copy of the names.
        for i, name in enumerate(pickle.loads(pickle.dumps(names))):
            key = metadata.MetadataIndex(name, [rank, 0], rank)
            places[key] = filesystem._StorageInfo(path, i * length, length)
    tensors = {
        name: metadata.TensorStorageMetadata(
            metadata.TensorProperties(),
            torch.Size([ranks, MANY_COLUMNS]),
            [
                metadata.ChunkStorageMetadata(torch.Size([rank, 0]), torch.Size([1, MANY_COLUMNS]))
                for rank in range(ranks)
            ],
        )
        for name in names
    }
    with (folder / ".metadata").open("wb") as file:
        pickle.dump(metadata.Metadata(dict(tensors), storage_data=places), file)


def main() -> None:
    kind, folder = sys.argv[1], Path(sys.argv[2])
    if kind.isdigit():
        gc.disable()
        write_many(folder, int(kind))
        return
    with tempfile.TemporaryDirectory() as meeting:
        arguments = (kind, folder, meeting)
        torch.multiprocessing.start_processes(run_rank, arguments, RANKS, start_method="fork")


if __name__ == "__main__":
    main()
