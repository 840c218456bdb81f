"""The fuzz targets for folders of rank files."""

import struct
import zlib

from targets import Target, copy, fixtures, members, one_of, stored_zip

ROOM = 8192


def files_of(folder, fixture, *names):
    copy(folder / fixture, f"sharded/{fixture}")
    return {f"{fixture}/{name}": fixtures(f"sharded/{fixture}/{name}") for name in names}


def dcp(folder, weightfs):
    """Indexes, and chunks both plain and compressed."""
    seeds = files_of(folder, "dcp-own-indexes", "__0.metadata", "__1_0.distcp")
    return one_of(folder, seeds | files_of(folder, "dcp-zstd", ".metadata", "__0_0.distcp"))


def dcp_large(folder, weightfs):
    """An index of some size is skimmed first, and the memory of its values is used again."""
    copy(folder, "sharded/dcp")
    (folder / ".metadata").write_bytes(bytes(2 << 20))
    return Target([".metadata"], fixtures("sharded/dcp*/.metadata"), f"splice:0:{ROOM}")


def dcp_safetensors(folder, weightfs):
    names = (f"shard-0000{shard}-model-00001-of-00001.safetensors" for shard in (1, 4))
    return one_of(folder, files_of(folder, "dcp-safetensors", *names))


def pickles(folder, paths):
    """The pickle of one of these files, free to change its length, with no CRC-32 to stop it."""
    seeds, blank = [], b"?" * ROOM
    for number, path in enumerate(paths):
        contents = members(folder / path)
        seeds.append(bytes([number]) + contents["data.pkl"])
        content = stored_zip(folder / path, contents | {"data.pkl": blank})
        content = content.replace(struct.pack("<I", zlib.crc32(blank)), bytes(4))
        (folder / path).write_bytes(content.replace(blank, seeds[-1][1:].ljust(ROOM)))
    return Target(paths, seeds, f"splice:{content.index(blank)}:{ROOM}")


def ranks(folder, weightfs):
    for fixture in ("dtensor", "sharded-tensor"):
        copy(folder / fixture, f"sharded/{fixture}")
    name = "model_world_size_4_rank_0.pt"
    return pickles(folder, [f"dtensor/{name}", f"sharded-tensor/{name}"])


def zero(folder, weightfs):
    for fixture in ("zero2", "zero3"):
        copy(folder / fixture, f"sharded/{fixture}")
    optimizer = "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"
    paths = [f"zero2/{optimizer}", "zero2/mp_rank_00_model_states.pt", f"zero3/{optimizer}"]
    paths += [f"zero3/zero_pp_rank_{rank}_mp_rank_00_model_states.pt" for rank in (0, 1)]
    return pickles(folder, paths)


TARGETS = {
    "dcp": dcp,
    "dcp-large": dcp_large,
    "dcp-safetensors": dcp_safetensors,
    "ranks": ranks,
    "zero": zero,
}
