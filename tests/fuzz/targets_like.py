"""The fuzz targets for like=: MODEL's configuration and header, and a run's recorded settings."""

import zlib

from targets import FIXTURES, copy, fixtures, members, one_of, put, stored_zip

STEP = "like/megatron-qwen3_moe/run/iter_0000003"
BASE = "like/megatron-qwen3_moe/base"
YAML = b"""
model:
  rotary_base: 10000
  layers: &both [1, ~, "two"]
  again: *both
  transformer:
    activation_func: {_target_: torch.nn.functional.silu}
    gated_linear_unit: True
"""


def like(seeds):
    def target(folder, weightfs):
        copy(folder, STEP)
        copy(folder / "base", BASE)
        return one_of(folder, seeds)._replace(environment=(("FUZZ_LIKE", str(folder / "base")),))

    return target


def arguments(folder, weightfs):
    """The pickle alone, in a zip that has no CRC for it."""
    seed = members(FIXTURES / STEP / "common.pt")["data.pkl"]
    target, room = like({"common.pt": [seed]})(folder, weightfs), b"?" * 4096
    content = stored_zip(folder / "common.pt", {"data.pkl": room})
    put(folder, "common.pt", content.replace(zlib.crc32(room).to_bytes(4, "little"), bytes(4)))
    return target._replace(mode=f"splice:{content.index(room)}:{len(room)}")


TARGETS = {
    "like-yaml": like({"run_config.yaml": [YAML]}),
    "like-arguments": arguments,
    "like-model": like(
        {
            f"base/{name}": fixtures(f"{BASE}/{name}")
            for name in ("config.json", "model.safetensors")
        }
    ),
}
