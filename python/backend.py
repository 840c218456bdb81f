"""The build backend (PEP 517). Autotools builds; this packs what it has built for pip."""

import base64
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TOP = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((TOP / "pyproject.toml").read_text("utf-8"))["project"]
VERSION = re.findall(r"AC_INIT\(\[weightfs\], \[(.*?)\]", (TOP / "configure.ac").read_text())[0]
RELEASE = f"weightfs-{VERSION}"
PROGRAMS = ["src/weightfs", "src/weightfs-fetch"]
SOURCES = """
    COPYING Makefile.am NEWS README README.md bench configure.ac contrib docs m4 man pyproject.toml
    python src tests
""".split()
GENERATED = "Makefile.in aclocal.m4 build-aux config.h.in configure".split()  # an sdist has these
BUILT = shutil.ignore_patterns("*.o", "*.a", ".deps", ".dirstamp", "__pycache__")


def advice() -> str:
    listed = re.findall(r"build_packages=\((.*?)\)", (TOP / "contrib/setup.bash").read_text(), re.S)
    packages = " ".join(name for name in listed[0].split() if "fuse" not in name)
    return (
        "weightfs: a tool or a library's headers are missing; see above. On Debian or Ubuntu, run\n"
        f"    apt-get install {packages}\n"
        "and for mount, which is optional, add fuse3 libfuse3-dev."
    )


@contextmanager
def configured() -> Iterator[Path]:
    """A copy of the sources, since the checkout may be read-only or hold a build of its own."""
    is_sdist = (TOP / "PKG-INFO").exists()
    with tempfile.TemporaryDirectory(prefix="weightfs-") as scratch:
        copy = Path(scratch)
        for name in SOURCES + (GENERATED if is_sdist else []):
            if (TOP / name).is_dir():
                shutil.copytree(TOP / name, copy / name, symlinks=True, ignore=BUILT)
            else:
                shutil.copy2(TOP / name, copy, follow_symlinks=False)
        try:
            if not is_sdist:
                subprocess.run(["autoreconf", "--install"], cwd=copy, check=True)
            flags = ["--disable-dependency-tracking", "CFLAGS=" + os.environ.get("CFLAGS", "-O2")]
            subprocess.run(["./configure", *flags], cwd=copy, check=True)
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            sys.exit(f"{error}\n{advice()}")
        yield copy


def make(folder: Path, *targets: str) -> None:
    subprocess.run(["make", f"-j{len(os.sched_getaffinity(0))}", *targets], cwd=folder, check=True)


def metadata() -> str:
    fields = [
        "Metadata-Version: 2.1",
        f"Name: {PROJECT['name']}",
        f"Version: {VERSION}",
        f"Summary: {PROJECT['description']}",
        f"License: {PROJECT['license']}",
        f"Requires-Python: {PROJECT['requires-python']}",
        *(f"Requires-Dist: {name}" for name in PROJECT["dependencies"]),
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join([*fields, "", (TOP / PROJECT["readme"]).read_text("utf-8")])


def write_wheel(path: Path, files: dict[str, bytes], record: str) -> None:
    lines = [f"{record},,\n"]
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        lines.append(f"{name},sha256={digest.decode()},{len(content)}\n")
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in (files | {record: "".join(lines).encode()}).items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if "/bin/" in name else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    package = TOP / "python/weightfs"
    files = {
        f"weightfs/{path.name}": path.read_bytes()
        for path in [*sorted(package.glob("*.py")), package / "py.typed"]
    }
    with configured() as build:
        make(build, *PROGRAMS)
        for name in PROGRAMS:
            files[f"weightfs/bin/{Path(name).name}"] = (build / name).read_bytes()
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    scripts = "".join(f"{name} = {function}\n" for name, function in PROJECT["scripts"].items())
    about = {
        "COPYING": (TOP / "COPYING").read_text(),
        "METADATA": metadata(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: weightfs\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": "[console_scripts]\n" + scripts,
    }
    files |= {f"{RELEASE}.dist-info/{name}": text.encode() for name, text in about.items()}
    wheel = Path(wheel_directory, f"{RELEASE}-{tag}.whl")
    write_wheel(wheel, files, f"{RELEASE}.dist-info/RECORD")
    return wheel.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The release tarball, with the metadata that pip's tools expect."""
    sdist = Path(sdist_directory, f"{RELEASE}.tar.gz")
    with configured() as build, tarfile.open(sdist, "w:gz") as archive:
        make(build, "distdir")
        (build / RELEASE / "PKG-INFO").write_text(metadata(), "utf-8")
        archive.add(build / RELEASE, RELEASE)
    return sdist.name
