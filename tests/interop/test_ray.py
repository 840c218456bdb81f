"""The Ray recipe of docs/recipes.md, on a local cluster of its own."""

import filecmp
import os
import re
import secrets
import subprocess
from pathlib import Path

TOP = Path(__file__).resolve().parents[2]
RUN = TOP / "tests" / "fixtures" / "like" / "megatron-llama"

# The namespaces give Ray no network but loopback, and end all of its processes with the script.
ALONE = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc".split()
CLUSTER = """
ip link set lo up
ray start --head --node-ip-address 127.0.0.1 --disable-usage-stats --include-dashboard false \\
    --num-cpus 2 --object-store-memory 80000000
python export.py "$@"
"""


def test_parts_on_ray_make_the_folder_that_one_export_makes(weightfs, tmp_path):
    page = (TOP / "docs" / "recipes.md").read_text()
    (tmp_path / "export.py").write_text(
        re.search(r"test_ray.py -->\n```python\n(.*?)```", page, re.S)[1]
    )
    source, options = f"{RUN}/run::latest", ["-o", f"like={RUN}/base,shard=2K"]
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    subprocess.run([weightfs, "export", source, whole, *options], check=True)
    environment = os.environ | {
        "PATH": f"{Path(weightfs).parent}:{os.environ['PATH']}:/usr/sbin",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    command = [*ALONE, "sh", "-ec", CLUSTER, "sh", "3", source, parts, *options]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=600)

    names = sorted(os.listdir(whole))
    assert sum(name.endswith(".safetensors") for name in names) > 3
    assert sorted(os.listdir(parts)) == names
    assert filecmp.cmpfiles(whole, parts, names, shallow=False)[0] == names
