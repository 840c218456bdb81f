"""Small writers for weight files, so that tests can make models of any size and shape.

The bytes that go in are the reference: no expected value passes through weightfs.
"""

import hashlib
import itertools
import json
import math
import struct
import zipfile
from collections import namedtuple
from dataclasses import dataclass

Type = namedtuple("Type", "size code safetensors tvm numpy storage ggml")
TYPES = {
    "f64": Type(8, "d", "F64", "float64", "<f8", "Double", 28),
    "f32": Type(4, "f", "F32", "float32", "<f4", "Float", 0),
    "f16": Type(2, "e", "F16", "float16", "<f2", "Half", 1),
    "bf16": Type(2, None, "BF16", "bfloat16", None, "BFloat16", 30),
    "i64": Type(8, "q", "I64", "int64", "<i8", "Long", 27),
    "i32": Type(4, "i", "I32", "int32", "<i4", "Int", 26),
    "i16": Type(2, "h", "I16", "int16", "<i2", "Short", 25),
    "i8": Type(1, "b", "I8", "int8", "|i1", "Char", 24),
    "u32": Type(4, "I", "U32", "uint32", "<u4", None, None),
    "u16": Type(2, "H", "U16", "uint16", "<u2", None, None),
    "u8": Type(1, "B", "U8", "uint8", "|u1", "Byte", None),
}


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: tuple
    data: bytes  # row-major and little-endian
    # For formats with views: (the storage's bytes, offset, strides), in elements.
    view: tuple = None

    @property
    def type(self):
        return TYPES[self.dtype]

    @property
    def file(self):
        """Its name under params/, for a name that needs no encoding."""
        return f"{self.name}.{self.dtype}"


def random_tensor(rng, name, dtype, shape):
    return Tensor(name, dtype, tuple(shape), rng.randbytes(math.prod(shape) * TYPES[dtype].size))


def row_major_strides(shape):
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def gather(storage, size, offset, shape, strides):
    """The row-major bytes of a strided view of elements of this size."""
    steps = [
        [i * stride for i in range(length)] for length, stride in zip(shape, strides, strict=True)
    ]
    starts = ((offset + sum(index)) * size for index in itertools.product(*steps))
    return b"".join(storage[start : start + size] for start in starts)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def put_json(path, value):
    return put(path, json.dumps(value, indent=1))


def put_sums(directory, names):
    lines = (f"{sha256((directory / name).read_bytes())}  {name}\n" for name in names)
    return put(directory / "SHA256SUMS", "".join(lines))


def safetensors_header(table):
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def safetensors(tensors):
    table, offset = {}, 0
    for tensor in tensors:
        end = offset + len(tensor.data)
        table[tensor.name] = {
            "dtype": tensor.type.safetensors,
            "shape": tensor.shape,
            "data_offsets": [offset, end],
        }
        offset = end
    return safetensors_header(table) + b"".join(tensor.data for tensor in tensors)


def put_safetensors_shards(directory, shards):
    weight_map = {}
    for number, tensors in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        put(directory / name, safetensors(tensors))
        weight_map.update((tensor.name, name) for tensor in tensors)
    total = sum(len(tensor.data) for tensors in shards for tensor in tensors)
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    put_json(directory / "model.safetensors.index.json", index)


def put_tensor_cache(directory, shards, md5=True):
    """Writes TVM shards and their index, and returns the index."""
    index = {"metadata": {"ParamSize": sum(map(len, shards))}, "records": []}
    for number, tensors in enumerate(shards):
        records, offset = [], 0
        for tensor in tensors:
            records.append(
                {
                    "name": tensor.name,
                    "shape": list(tensor.shape),
                    "dtype": tensor.type.tvm,
                    "format": "raw",
                    "nbytes": len(tensor.data),
                    "byteOffset": offset,
                }
            )
            offset += len(tensor.data)
        data = b"".join(tensor.data for tensor in tensors)
        name = put(directory / f"params_shard_{number}.bin", data).name
        shard = {"dataPath": name, "format": "raw-shard", "nbytes": offset, "records": records}
        if md5:
            shard["md5sum"] = hashlib.md5(data).hexdigest()
        index["records"].append(shard)
    put_json(directory / "ndarray-cache.json", index)
    return index


def gguf_string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def gguf_start(tensor_count, pair_count):
    return b"GGUF" + struct.pack("<IQQ", 3, tensor_count, pair_count)


def gguf_info(name, shape, ggml_type, offset):
    layout = f"<I{len(shape)}QIQ"
    return gguf_string(name) + struct.pack(layout, len(shape), *shape[::-1], ggml_type, offset)


def gguf(tensors, alignment=32, split=None):
    """split is (this part's number from 0, the number of parts, the tensors in all of them)."""
    pairs = [gguf_string("general.alignment") + struct.pack("<II", 4, alignment)]
    if split:
        pairs.append(gguf_string("split.no") + struct.pack("<IH", 2, split[0]))
        pairs.append(gguf_string("split.count") + struct.pack("<IH", 2, split[1]))
        pairs.append(gguf_string("split.tensors.count") + struct.pack("<Ii", 5, split[2]))
    head = bytearray(gguf_start(len(tensors), len(pairs)) + b"".join(pairs))
    body = bytearray()
    for tensor in tensors:
        head += gguf_info(tensor.name, tensor.shape, tensor.type.ggml, len(body))
        body += tensor.data + bytes(-len(tensor.data) % alignment)
    return bytes(head + bytes(-len(head) % alignment) + body)


def npy(tensor, fortran=False):
    data, shape = tensor.data, tensor.shape
    if fortran:
        data = gather(data, tensor.type.size, 0, shape[::-1], row_major_strides(shape)[::-1])
    text = repr({"descr": tensor.type.numpy, "fortran_order": fortran, "shape": shape})
    text += " " * (-(len(text) + 11) % 64) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode() + data


def put_zip(path, members, deflate=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    method = zipfile.ZIP_DEFLATED if deflate else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members:
            archive.writestr(zipfile.ZipInfo(name), data, method, compresslevel=1)
    return path


def pickle_text(text):
    return b"X" + struct.pack("<I", len(text.encode())) + text.encode()


def pickle_int(number):
    size = number.bit_length() // 8 + 1
    return bytes([0x8A, size]) + number.to_bytes(size, "little", signed=True)


def pickle_ints(numbers):
    return b"(" + b"".join(map(pickle_int, numbers)) + b"t"


def pickle_tensor(dtype, key, elements, offset, shape, strides):
    """The opcodes that torch.save writes for one tensor."""
    storage = [
        pickle_text("storage"),
        f"ctorch\n{TYPES[dtype].storage}Storage\n".encode(),
        pickle_text(key),
        pickle_text("cpu"),
        pickle_int(elements),
    ]
    arguments = [
        b"(" + b"".join(storage) + b"tQ",
        pickle_int(offset),
        pickle_ints(shape),
        pickle_ints(strides),
        b"\x89ccollections\nOrderedDict\n)R",
    ]
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + b"".join(arguments) + b"tR"


def put_torch_pickle(path, opcodes, storages, deflate=False):
    members = [("archive/data.pkl", b"\x80\x02" + opcodes + b"."), ("archive/version", b"3\n")]
    members += [(f"archive/data/{key}", data) for key, data in enumerate(storages)]
    return put_zip(path, members, deflate)


def put_torch(path, tensors, deflate=False):
    items, storages = [], []
    for key, tensor in enumerate(tensors):
        storage, offset, strides = tensor.view or (tensor.data, 0, row_major_strides(tensor.shape))
        elements = len(storage) // tensor.type.size
        items.append(pickle_text(tensor.name))
        items.append(pickle_tensor(tensor.dtype, str(key), elements, offset, tensor.shape, strides))
        storages.append(storage)
    return put_torch_pickle(path, b"}(" + b"".join(items) + b"u", storages, deflate)
