"""What JAX, Keras and TensorFlow write now, in sizes and kinds that are too large for fixtures."""

import json
import pickle
import subprocess
import tarfile

import make_frameworks as make
import make_tflite
import numpy as np
import pytest
import reference
import safetensors.numpy
from make_frameworks import values
from served import assert_serves, status

WRITERS = make.WRITERS | make_tflite.WRITERS
SOUND = [name for name in WRITERS if "unsupported" not in name]


def assert_all_served(point, checkpoints):
    for name, references in checkpoints.items():
        assert_serves(point / "checkpoints" / name, references)
    assert status(point)["problems"] == []


@pytest.fixture
def check(mount, tmp_path):
    """check(CHECKPOINTS): a mount of tmp_path has these, and no problem."""
    return lambda checkpoints: assert_all_served(mount(tmp_path, "views=params"), checkpoints)


@pytest.mark.parametrize("name", SOUND)
def test_fixture_written_again(name, check, tmp_path):
    check(WRITERS[name](tmp_path))


def test_flax_array_past_its_chunk_size(check, tmp_path):
    from flax.serialization import to_bytes

    path = tmp_path / "big.msgpack"
    path.write_bytes(to_bytes({"big": np.arange(270 << 20, dtype=np.uint32).reshape(270, -1)}))
    check({"big": make.read_flax(path)})


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_trained_keras_model(package, check, tmp_path):
    """Enough layers for HDF5's trees to grow a level, and an optimizer."""
    keras = __import__(package)
    dense = [keras.layers.Dense(4) for _ in range(3)]
    model = keras.Sequential([keras.Input((4,)), keras.layers.BatchNormalization(), *dense])
    model.compile("adam", "mse")
    model.fit(values((8, 4)), values((8, 4)), verbose=0)
    model.save(tmp_path / "archive.keras")
    model.save(tmp_path / "whole.h5")
    dtype = "bfloat16" if package == "keras" else "float16"
    deep = keras.Sequential(
        [keras.Input((2,)), *(keras.layers.Dense(2, dtype=dtype) for _ in range(300))]
    )
    deep.save_weights(tmp_path / "deep.weights.h5")
    check(
        {
            "archive": make.read_keras(tmp_path / "archive.keras"),
            "whole": make.read_hdf5(tmp_path / "whole.h5"),
            "deep.weights": make.read_hdf5(tmp_path / "deep.weights.h5"),
        }
    )


def test_keras_layers_with_accents(check, tmp_path):
    import keras

    layers = [keras.layers.Dense(2, name=f"entrée_{number}") for number in range(12)]
    keras.Sequential([keras.Input((2,)), *layers]).save(tmp_path / "whole.h5")
    check({"whole": make.read_hdf5(tmp_path / "whole.h5")})


def test_hdf5_links_in_deep_trees(check, tmp_path):
    """Enough for a B-tree of four levels, and a heap with indirect blocks within others."""
    import h5py

    numbers = range(0, 32_000, 97)
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        for number in range(numbers.stop):
            file[f"層{number}"] = np.int64(number) if number in numbers else "text"
    check({"deep": [reference.of_array(f"層{n}", np.asarray(n)) for n in numbers]})


def test_pickle_past_the_limit_on_headers(check, tmp_path):
    tree = {"big": np.arange(140 << 20, dtype=np.uint32).reshape(140, -1), "small": values((3,))}
    (tmp_path / "params.pkl").write_bytes(pickle.dumps(tree))
    check({"params": list(make.leaves(tree))})


def test_tflite_dynamic_range_and_subgraphs(check, tmp_path):
    """Only large weights are quantised, and a loop's weights are in a subgraph."""
    import tf_keras as keras

    layers = [keras.layers.GRU(40), keras.layers.Dense(300)]
    model = keras.Sequential([keras.Input((5, 64), batch_size=1), *layers])
    (tmp_path / "gru.tflite").write_bytes(make_tflite.convert(model, optimise=True))
    found = make_tflite.read_tflite(tmp_path / "gru.tflite")
    assert "gru/dequantized" in found
    check(found)


def test_keras_shards_as_transformers_4_wrote(check, tmp_path):
    """The index has the model's name before each path, and the shards do not."""
    import h5py

    shards = {f"tf_model-0000{n}-of-00002.h5": f"layer_._{n}/kernel:0" for n in (1, 2)}
    for size, (file, path) in enumerate(shards.items(), 2):
        with h5py.File(tmp_path / file, "w") as shard:
            shard[path] = values((size, 3))
    index = {"weight_map": {f"tf_bert/{path}": file for file, path in shards.items()}}
    (tmp_path / "tf_model.h5.index.json").write_text(json.dumps(index))
    check({"tf_model": [tensor for file in shards for tensor in make.read_hdf5(tmp_path / file)]})


def test_tensorflow_sharding_policy_and_many_blocks(check, tmp_path):
    import tensorflow as tf

    state = tf.train.Checkpoint(
        big=tf.Variable(values((3, 1_100_000))),
        wide=tf.Variable(values((700, 900))),
    )
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1 << 20)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    state.write(str(tmp_path / "cut"), options=options)
    state.rows = iter(tf.data.Dataset.range(5))
    state.write(str(tmp_path / "iterator"))
    names = [f"{number}/{'layer' * 30}" for number in range(5000)]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "many"),
        tensor_names=names,
        shape_and_slices=[""] * len(names),
        tensors=[tf.constant(number) for number in range(len(names))],
    )
    check({name: make.read_tensorflow(tmp_path / name) for name in ("cut", "iterator", "many")})


def test_tensorflow_rare_types(mount, tmp_path):
    """TensorFlow saves these, though its reader for Python does not return them all."""
    import tensorflow as tf

    types = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "qint16": "int16"}
    types |= {"quint16": "uint16"} | {name: name for name in [*make.ML_TYPES, "uint4"]}
    arrays = {name: values((5,), plain) for name, plain in types.items()}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "rare"),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=[
            tf.bitcast(array, tf.as_dtype(name)) if name[0] == "q" else tf.constant(array)
            for name, array in arrays.items()
        ],
    )
    assert_serves(mount(tmp_path), [reference.of_array(*item) for item in arrays.items()])


def test_orbax_training_run(check, tmp_path):
    """A manager's steps, with an optimizer, a random key and chunks of many megabytes."""
    import jax
    import optax
    import orbax.checkpoint as ocp

    params = {"embed": make.spread(values((3000, 4000)), None, ("x", "y")), "bias": values((9,))}
    state = {"params": params, "optimizer": optax.adam(0.1).init(params)}
    with ocp.CheckpointManager(tmp_path) as manager:
        for step in (100, 200):
            tree = state | {"step": step, "rng": jax.random.key(step)}
            manager.save(step, args=ocp.args.StandardSave(tree))
        manager.wait_until_finished()
        restored = {step: manager.restore(step) for step in (100, 200)}
    for tree in restored.values():
        tree["rng"] = jax.random.key_data(tree["rng"])
    check({f"{step}/default": list(make.leaves(tree, int)) for step, tree in restored.items()})


def test_orbax_version_1_and_flax_training(check, tmp_path):
    from flax.training import checkpoints
    from orbax.checkpoint import v1

    tree = {"params": {"w": make.spread(values((8, 6)), "x")}, "bias": values((2,))}
    v1.save_checkpointables(tmp_path / "new", {"state": tree})
    checkpoints.save_checkpoint(tmp_path / "flax", tree, 3)
    check({name: list(make.leaves(tree)) for name in ("new/state", "flax/checkpoint_3")})


def test_ocdbt_compressed_and_deep(check, tmp_path):
    check(make.tensorstore(tmp_path, {"id": "zstd"}, node_bytes=200))


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_tar_member_past_8_gib(format, mount, tmp_path):
    """A header has no room for such a size. The archive is written sparse."""
    member = tarfile.TarInfo("large.txt")
    member.size = (8 << 30) + 512
    weights = {"w": values((5,))}
    with (tmp_path / "model.nemo").open("wb") as file:
        file.write(member.tobuf(getattr(tarfile, f"{format.upper()}_FORMAT")))
        file.seek(member.size, 1)
        safetensors.numpy.save_file(weights, tmp_path / "weights")
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add(tmp_path / "weights", "model.safetensors")
    (tmp_path / "weights").unlink()
    assert_serves(mount(tmp_path), make.leaves(weights))


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_tar_sparse_member_is_refused(format, mount, tmp_path):
    for name in ("plain", "holes"):
        weights = np.zeros((40, 1 << 14), np.float32)
        weights[:, 0] = 1
        safetensors.numpy.save_file({"w": weights}, tmp_path / f"{name}.safetensors")
    subprocess.run(["fallocate", "--dig-holes", tmp_path / "holes.safetensors"], check=True)
    command = ["tar", f"--format={format}", "--sparse", "--remove-files", "-cf", "model.tar"]
    subprocess.run([*command, "holes.safetensors", "plain.safetensors"], cwd=tmp_path, check=True)
    point = mount(tmp_path)
    assert_serves(point, make.leaves({"w": weights}))
    assert "holes.safetensors: is stored sparse" in status(point)["problems"][0]["message"]
