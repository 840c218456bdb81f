"""The fuzz targets of Flax, Keras, TensorFlow and its Lite, Orbax, plain pickles and tar."""

import io
import json
import re
import shutil
import tarfile

from targets import FIXTURES, Target, copy, fixtures, model, one_file, one_of, put


def keras(folder, weightfs):
    copy(folder, "keras-shards")
    (folder / "model_00000.weights.h5").unlink()
    files = fixtures("keras-archive/*", "keras-2/*", "hdf5*/*")
    return one_of(folder, {"a.keras": files, "model.weights.json": fixtures("keras-shards/*.json")})


def tensorflow(folder, weightfs):
    copy(folder, "tensorflow")
    [index] = fixtures("tensorflow/*.index")
    # The footer starts with where the blocks of data end. Here there is one, and a CRC ends it.
    low, high = index[-48:-46]
    end = low & 127 | high << 7
    return Target(["model.ckpt.index"], [index], f"masked:0:0:{end - 4}")


def snappy(folder, weightfs):
    """The first block is compressed, and its CRC is made right again."""
    copy(folder, "tensorflow-snappy")
    [index] = fixtures("tensorflow-snappy/*.index")
    low, high = index[-48:-46]
    end = low if low < 128 else low & 127 | high << 7
    return Target(["ckpt-1.index"], [index], f"masked:0:0:{end - 4}")


def aggregate(folder, weightfs):
    """Orbax's MessagePack file, with _METADATA and without."""
    shutil.copytree(FIXTURES / "orbax-early", folder, dirs_exist_ok=True)
    names = ("mixed/checkpoint", "mixed/_METADATA", "bare/checkpoint")
    return one_of(folder, {name: fixtures(f"orbax-early/{name}") for name in names})


def foreign(folder, weightfs):
    """Formats that are only named, beside a model."""
    model(folder)
    return one_file("other.ckpt", "tensorflow-unsupported/*")(folder, weightfs)


def ocdbt(folder, weightfs):
    """This fixture's nodes are not compressed, and share one file with all of its values."""
    shutil.copytree(FIXTURES / "tensorstore", folder, dirs_exist_ok=True)
    paths = [folder / "manifest.ocdbt", *folder.glob("d/*")]
    seeds = {str(path.relative_to(folder)): [path.read_bytes()] for path in paths}
    ranges = [
        f":{number}:{node.start()}:{int.from_bytes(node[1], 'little') - 4}"
        for number, [content] in enumerate(seeds.values())
        for node in re.finditer(rb"\x0c\xdb(?:\x3a\x2a|\x20\xde)(.{8})", content, re.DOTALL)
    ]
    seeds["manifest.ocdbt"] += fixtures("orbax/manifest.ocdbt")
    return one_of(folder, seeds)._replace(mode="crc32c" + "".join(ranges))


def zarr(folder, weightfs):
    """One sharded array, whose document may be of either version."""
    shutil.copytree(FIXTURES / "orbax-files/three/layers.0.mlp/up", folder / "a")
    shutil.copytree(FIXTURES / "orbax-files/two/layers.0.mlp/up", folder / "a", dirs_exist_ok=True)
    leaf = {"key_metadata": [{"key": "a"}], "value_metadata": {"value_type": "jax.Array"}}
    metadata = {"tree_metadata": {"a": leaf}, "use_zarr3": True, "custom_metadata": {"b": 1}}
    documents = [(folder / "a" / name).read_bytes() for name in ("zarr.json", ".zarray")]
    turned = json.loads(documents[1]) | {"order": "F", "shape": [3, 5], "dtype": ">i2"}
    shard = (folder / "a/c/0/0").read_bytes()
    seeds = {"a/c/0/0": [shard], "a/zarr.json": [*documents, turned], "_METADATA": [metadata]}
    return one_of(folder, seeds)._replace(mode=f"crc32c:0:{len(shard) - 20}:16")


def tar(folder, weightfs):
    def archive(format, members):
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w", format=format) as file:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                member.pax_headers = {"size": str(len(content))}
                file.addfile(member, io.BytesIO(content))
            end = out.tell() + 512
        return out.getvalue()[:end]

    small = fixtures("safetensors/*", "flax-kinds/checkpoint_7", "torch-kinds/bare.pt")
    kinds = dict(zip(("./a.safetensors", "b" * 99 + "/c_7", "d.ckpt"), small, strict=True))
    shards = {path.name: path.read_bytes() for path in FIXTURES.glob("flax-kinds/*-of-*")}
    formats = (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)
    put(folder, "model.nemo", b"")
    seeds = [archive(format, members) for format in formats for members in (kinds, shards)]
    return Target(["model.nemo"], seeds, "tar")


TARGETS = {
    "flax": one_file("model.msgpack", "flax*/*.msgpack"),
    "keras": keras,
    "tensorflow": tensorflow,
    "snappy": snappy,
    "tflite": one_file("model.tflite", "tflite*/[!c]*.tflite"),
    "plain-pickle": one_file("params.pkl", "pickles/*"),
    "foreign": foreign,
    "aggregate": aggregate,
    "ocdbt": ocdbt,
    "zarr": zarr,
    "tar": tar,
}
