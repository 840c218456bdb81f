"""Writes and alters folders of rank files without PyTorch, for sharded.bats."""

import pickle
import sys
import types
import zlib
from pathlib import Path

import forge

PACKAGE = "torch.distributed.checkpoint"


def stand_in(module, name, **members):
    """A class that pickles under this name."""
    for depth in range(1, module.count(".") + 2):
        parent = ".".join(module.split(".")[:depth])
        sys.modules.setdefault(parent, types.ModuleType(parent))
    made = type(name, (), {"__module__": module, "__init__": set_fields} | members)
    setattr(sys.modules[module], name, made)
    return made


def set_fields(self, **fields):
    vars(self).update(fields)


Size = stand_in("torch", "Size", __reduce__=lambda self: (Size, (tuple(self.numbers),)))
Byte = stand_in("torch", "uint8")
Item = stand_in(f"{PACKAGE}.filesystem", "_StorageInfo")
Metadata, Tensor, Properties, Chunk, Index = (
    stand_in(f"{PACKAGE}.metadata", name)
    for name in (
        "Metadata",
        "TensorStorageMetadata",
        "TensorProperties",
        "ChunkStorageMetadata",
        "MetadataIndex",
    )
)


def saved(path, sizes, data, crc=True):
    """Appends a torch.save of a matrix of bytes to a file, and gives its place."""
    view = forge.view(0, sizes, [sizes[1], 1], count=len(data))
    scratch = path.with_name("scratch")
    forge.write_zip(scratch, {"a/data.pkl": b"\x80\2" + view + b".", "a/data/0": data})
    item = scratch.read_bytes()
    if not crc:
        item = item.replace(zlib.crc32(data).to_bytes(4, "little"), bytes(4))
    with path.open("ab") as file:
        offset, length = file.tell(), file.write(item)
    scratch.unlink()
    return {"relative_path": path.name, "offset": offset, "length": length}


def dcp(folder, **tensors):
    """Each tensor is a shape and its chunks: (offsets, sizes, the fields of its place)."""
    described, places = {}, {}
    for name, (shape, chunks) in tensors.items():
        boxes = [Chunk(offsets=Size(numbers=at), sizes=Size(numbers=n)) for at, n, _ in chunks]
        size = Size(numbers=shape)
        described[name] = Tensor(properties=Properties(dtype=Byte), size=size, chunks=boxes)
        for at, _, place in chunks:
            if place:
                places[Index(fqn=name, offset=Size(numbers=at))] = Item(**place)
    root = Metadata(state_dict_metadata=described, storage_data=places)
    Path(folder, ".metadata").write_bytes(pickle.dumps(root, 4))


def edit_pickle(path, old, new):
    """Alters a torch.save, and puts its CRC-32 right."""
    members = forge.read_zip(path)
    name = next(name for name in members if name.endswith("/data.pkl"))
    assert old in members[name], f"{old} is not in {path}"
    forge.write_zip(path, members | {name: members[name].replace(old, new)})
