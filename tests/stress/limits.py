"""Gives weightfs a file past each limit, with 1 GiB of address space and 5 seconds of processor.

Each case is a function that writes its files, and whose first argument to @case is what the message
must say. A sound checkpoint lies beside them, and must still be listed.
"""

import argparse
import functools
import json
import os
import re
import resource
import struct
import zlib

import harness
import writers
from harness import expect
from writers import gguf_info, gguf_start, gguf_string, pickle_tensor, pickle_text, put, put_json

CASES = {}
SOUND = writers.safetensors([writers.Tensor("survivor", "u8", (2,), b"ok")])
TENSOR = pickle_tensor("u8", "0", 2, 0, [2], [1])
MIB = 1 << 20


def case(message, large=False):
    """A large case takes seconds to write, or to refuse with a sanitizer."""

    def register(function):
        CASES[function.__name__] = function, message, large
        return function

    return register


def put_sparse(path, start, size):
    os.truncate(put(path, start), size)


def put_pickle(top, opcodes):
    writers.put_torch_pickle(top / "bad.pt", opcodes, [b"ok"])


def put_header(top, text, data=b""):
    put(top / "bad.safetensors", struct.pack("<Q", len(text)) + text + data)


def put_entry(top, name, shape, size):
    entry = {"dtype": "U8", "shape": shape, "data_offsets": [0, size]}
    put(top / "bad.safetensors", writers.safetensors_header({name: entry}) + bytes(size))


def put_index(top, **changes):
    index = writers.put_tensor_cache(top, [[writers.Tensor("w", "u8", (2,), b"ok")]])
    index["records"][0]["records"][0].update(changes)
    put_json(top / "ndarray-cache.json", index)
    return top / "params_shard_0.bin"


def protobuf(field, payload):
    length, prefix = len(payload), bytearray([field << 3 | 2])
    while length >= 0x80:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*prefix, length]) + payload


def doubled(first, times):
    """Opcodes that turn an object into a pair of itself, again and again."""
    return first + b"2\x86" * times


@case("limit")
def pickle_with_2_to_the_64_paths(top):
    put_pickle(top, doubled(TENSOR, 64))


@case("limit")
def pickle_with_2_to_the_64_long_names(top):
    key = pickle_text("k" * 900)
    level = b"q\x000}(" + key + b"h\x00" + pickle_text("j" * 900) + b"h\x00u"
    put_pickle(top, TENSOR + level * 64)


@case("limit")
def pickle_nested_deep(top):
    put_pickle(top, TENSOR + b"\x85" * 1000000)


@case("limit")
def pickle_with_a_deep_stack(top):
    put_pickle(top, b"N" * 4000001 + TENSOR)


@case("limit")
def pickle_with_a_huge_memo_index(top):
    put_pickle(top, TENSOR + b"r\xff\xff\xff\xff")


@case("short|limit|damaged")
def pickle_with_a_huge_string(top):
    put_pickle(top, b"\x8d" + struct.pack("<Q", 2**63))


@case("limit", large=True)
def pickle_with_endless_opcodes(top):
    put_pickle(top, b"N0" * 20000001 + TENSOR)


@case("limit", large=True)
def pickle_with_endless_objects(top):
    put_pickle(top, b"]" + b"}a" * 19000000)


@case("limit")
def stride_0_with_a_huge_shape(top):
    put_pickle(top, pickle_tensor("u8", "0", 2, 0, [2**20, 2**20], [0, 0]))


@case("past|limit|outside|beyond")
def strides_that_overflow(top):
    put_pickle(top, pickle_tensor("u8", "0", 2, 0, [5], [2**62]))


def put_bomb(path, name, start, mebibytes):
    """A zip of one member: start, and then that many MiB of zeros, a thousand times smaller."""
    packer = zlib.compressobj(wbits=-15)
    stream = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    stream += (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH)) * mebibytes
    stream += packer.flush()
    sizes = (len(stream), len(start) + mebibytes * MIB)
    common = struct.pack("<5H3I2H", 20, 0, 8, 0, 0, 0, *sizes, len(name), 0)
    body = b"PK\3\4" + common + name + stream
    directory = b"PK\1\2\x14\0" + common + bytes(14) + name
    put(
        path,
        body
        + directory
        + b"PK\5\6"
        + struct.pack("<4H2IH", 0, 0, 1, 1, len(directory), len(body), 0),
    )


@case("limit")
def deflate_bomb_as_an_array(top):
    header = writers.npy(writers.Tensor("", "u8", (3000 * MIB,), b""))
    put_bomb(top / "bad.npz", b"zeros.npy", header, 3000)


@case("limit")
def deflate_bomb_as_a_pickle(top):
    put_bomb(top / "bad.pt", b"archive/data.pkl", b"\x80\x02", 3000)


@case("limit|damaged")
def zip_with_a_huge_count(top):
    record = b"PK\6\6" + struct.pack("<Q2H2I4Q", 44, 45, 45, 0, 0, 2**60, 2**60, 0, 30)
    locator = b"PK\6\7" + struct.pack("<IQI", 0, 30, 1)
    end = b"PK\5\6" + bytes(4) + b"\xff" * 12 + bytes(2)
    put(top / "bad.pt", b"PK\3\4" + bytes(26) + record + locator + end)


@case("limit")
def npy_with_a_huge_header(top):
    member = b"\x93NUMPY\2\0" + struct.pack("<I", 70000) + b"{" + b" " * 70000
    writers.put_zip(top / "bad.npz", [("w.npy", member)])


@case("limit")
def safetensors_with_a_huge_header(top):
    put_sparse(top / "bad.safetensors", struct.pack("<Q", 1 << 32) + b"{", 1 << 33)


@case("limit")
def safetensors_nested_deep(top):
    put_header(top, b'{"w":' + b"[" * 1000000 + b"]" * 1000000 + b"}")


@case("limit")
def shape_that_overflows(top):
    put_entry(top, "w", [2**32, 2**32], 0)


@case("limit")
def too_many_dimensions(top):
    put_entry(top, "w", [1] * 33, 1)


@case("limit")
def name_too_long(top):
    put_entry(top, "w" * 65536, [1], 1)


@case("limit")
def too_many_bad_records(top):
    entry = b'"%d":{"dtype":"U8","shape":[1],"data_offsets":[0,0]}'
    put_header(top, b"{" + b",".join(entry % n for n in range(100001)) + b"}")


@case("limit", large=True)
def too_much_metadata(top):
    entry = b'"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'
    put_header(top, b'{"__metadata__":{"k":"' + b"v" * 17 * MIB + b'"},' + entry + b"}", b"x")


@case("limit", large=True)
def too_many_tensors(top):
    entry = b'"%x":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    put_header(top, b"{" + b",".join(entry % n for n in range(4000001)) + b"}")


@case("limit")
def gguf_with_a_huge_tensor_count(top):
    put_sparse(top / "bad.gguf", gguf_start(2**63, 0), 1 << 33)


@case("limit|short|damaged")
def gguf_with_a_huge_key_count(top):
    put_sparse(top / "bad.gguf", gguf_start(1, 2**28), 1 << 33)


@case("limit|short|damaged")
def gguf_with_an_array_that_overflows(top):
    pair = gguf_string("k") + struct.pack("<IIQ", 9, 10, 2**61 + 1)
    put(top / "bad.gguf", gguf_start(0, 1) + pair + bytes(64))


@case("limit")
def gguf_with_endless_strings(top):
    pair = gguf_string("k") + struct.pack("<IIQ", 9, 8, 2**29)
    put_sparse(top / "bad.gguf", gguf_start(0, 1) + pair, 1 << 33)


@case("limit")
def gguf_with_a_long_key(top):
    put(top / "bad.gguf", gguf_start(0, 1) + gguf_string("k" * 65536) + bytes(64))


@case("limit")
def gguf_nested_deep(top):
    pair = gguf_string("k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 100000
    put(top / "bad.gguf", gguf_start(0, 1) + pair)


@case("past|limit|offset")
def gguf_with_an_offset_that_overflows(top):
    put(top / "bad.gguf", gguf_start(1, 0) + gguf_info("w", (8,), 0, 2**64 - 32) + bytes(64))


@case("limit")
def onnx_nested_deep(top):
    def nest(graph, _):
        return protobuf(1, protobuf(5, protobuf(6, graph)))

    put(top / "bad.onnx", b"\x08\x08" + protobuf(7, functools.reduce(nest, range(5000), b"")))


@case("limit", large=True)
def onnx_with_endless_fields(top):
    put(top / "bad.onnx", b"\x08\x08" + protobuf(7, b"\x0a\x00" * 50000001))


@case("limit")
def average_of_too_many(top):
    put_json(top / "average.json", {"method": "simple", "checkpoints": ["step"] * 1001})


@case("limit")
def manifest_with_too_many_values(top):
    put(top / "manifest.json", '{"sha256": [' + "0," * 2000001 + "0]}")


@case("limit")
def index_nested_deep(top):
    put(top / "ndarray-cache.json", '{"records":' + "[" * 1000000)


@case("limit", large=True)
def index_of_too_many_files(top):
    group = {"paths": [str(number) for number in range(1000001)], "weights": []}
    put_json(top / "model.json", {"weightsManifest": [group]})


@case("limit", large=True)
def tensorflow_js_with_too_many_strings(top):
    weight = {"name": "w", "dtype": "string", "shape": [4000001]}
    put_sparse(top / "shard", b"", 4 * 4000001)
    put_json(top / "model.json", {"weightsManifest": [{"paths": ["shard"], "weights": [weight]}]})


@case("limit")
def oci_layout_that_lists_itself(top):
    index = {"schemaVersion": 2, "manifests": [{"digest": f"sha256:{0:064}"}] * 2}
    for name in ("oci-layout", "index.json", f"blobs/sha256/{0:064}"):
        put_json(top / name, index)


@case("limit")
def seal_with_an_endless_header(top):
    put_sparse(top / "weightfs.seal", "weightfs seal 1\n", 1 << 33)


@case("limit")
def index_too_large(top):
    put_sparse(top / "ndarray-cache.json", '{"records":[', 1 << 33)


@case("ndarray-cache.json")
def index_with_an_offset_that_overflows(top):
    put_index(top, byteOffset=2**64 - 1)


@case("limit")
def checksum_list_too_large(top):
    put_sparse(top / "SHA256SUMS", "0" * 64 + "  w\n", 1 << 33)


@case("limit")
def too_many_claims_on_a_file(top):
    put(top / "w", "")
    put(top / "SHA256SUMS", "".join(f"{n:064}  w\n" for n in range(100000)))


@case("seal")
def seal_with_a_huge_size(top):
    head = f"weightfs seal 1\nblock-size 65536\nfile {2**64 - 1} {0:064} sha256:{0:064} w\n"
    put(top / "weightfs.seal", f"{head}end {writers.sha256(head.encode())}\n")


@case("is a link loop, and is left out$")
def shard_that_links_to_itself(top):
    shard = put_index(top)
    shard.unlink()
    shard.symlink_to(shard.name)


@case("loop")
def folder_that_links_to_itself(top):
    (top / "again").symlink_to(".")


@case("limit")
def links_with_2_to_the_30_paths(top):
    for level in range(31):
        (top / str(level)).mkdir()
    for level in range(30):
        for name in "ab":
            (top / str(level) / name).symlink_to(f"../{level + 1}")


@case("limit")
def folders_nested_deep(top):
    top.joinpath(*"d" * 200).mkdir(parents=True)


@case("not a regular file")
def fifo_as_a_shard(top):
    shard = put_index(top)
    shard.unlink()
    os.mkfifo(shard)


@case("not a regular file")
def fifo_as_an_index(top):
    os.mkfifo(top / "ndarray-cache.json")


@case("not a regular file")
def device_as_a_shard(top):
    shard = put_index(top)
    shard.unlink()
    shard.symlink_to("/dev/zero")


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (5, 5))


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_case(name, confined):
    write, message, _ = CASES[name]
    with harness.scratch() as top:
        put(top / "sound.safetensors", SOUND)
        write(top)
        before = processor_seconds()
        result = harness.weightfs("ls", top, "--json", preexec_fn=confine if confined else None)
    said = result.stderr.decode()
    if result.returncode == 0:
        # Standard error has only the first few problems.
        said += "".join(f"{p['message']}\n" for p in json.loads(result.stdout)["problems"])
    cause = next((line for line in said.splitlines() if re.search(message, line)), None)
    passed = result.returncode == 0 and b"survivor" in result.stdout and cause
    summary = cause[-200:] if passed else f"status {result.returncode}, {said[-999:]}"
    print(f"{'ok' if passed else 'FAILED'} {processor_seconds() - before:.2f} s {name}: {summary}")
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--large", action="store_true", help="the large cases too")
    parser.add_argument("--unconfined", action="store_true", help="for a build with a sanitizer")
    arguments = parser.parse_args()
    names = arguments.names or [name for name in CASES if arguments.large or not CASES[name][2]]
    expect(all([run_case(name, not arguments.unconfined) for name in names]), "a limit gave way")
    print(f"{len(names)} cases were refused")


if __name__ == "__main__":
    harness.main(main)
