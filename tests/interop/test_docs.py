"""The pages whose commands need libraries from PyPI. tests/system/docs.bats runs the others."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]
PAGES = [
    page
    for page in (TOP / "README.md", *sorted(TOP.glob("docs/*.md")))
    if "\n<!-- test: interop -->\n" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, weightfs, tmp_path):
    work = tmp_path / "work"
    (work / "mnt").mkdir(parents=True)
    shutil.copytree(TOP / "contrib" / "example", work / "model")
    subprocess.run(["chmod", "-R", "u+w", work], check=True)
    environment = os.environ | {
        "TOP_DIR": str(TOP),
        "FIXTURES": str(TOP / "tests" / "fixtures"),
        "PATH": f"{Path(weightfs).parent}:{os.environ['PATH']}",
    }
    command = [sys.executable, TOP / "tests" / "run_docs.py", "--interop", page]
    try:
        subprocess.run(command, cwd=work, env=environment, check=True)
    finally:
        subprocess.run(["fusermount3", "-uqz", work / "mnt"])
