#!/usr/bin/env python3
"""Fuzz the parsers, replay their seeds and findings, or show what the fuzzers have reached."""

import argparse
import contextlib
import importlib
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Each targets*.py has a table of its own.
TARGETS = {
    name: target
    for path in sorted(Path(__file__).parent.glob("targets*.py"))
    for name, target in importlib.import_module(path.stem).TARGETS.items()
}

HERE = Path(__file__).resolve().parent
TOP = HERE.parents[1]
LIMITS = ["-max_len=16384", "-timeout=20", "-rss_limit_mb=2560", "-malloc_limit_mb=1024"]


@contextlib.contextmanager
def prepared(name, build):
    """Yields the harness's environment, and the folders of seeds and of past findings."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="weightfs-fuzz.", dir=memory) as scratch:
        folder, seeds = Path(scratch) / "model", Path(scratch) / "seeds"
        folder.mkdir()
        seeds.mkdir()
        target = TARGETS[name](folder, build / "src" / "weightfs")
        for number, seed in enumerate(target.seeds):
            (seeds / str(number)).write_bytes(seed)
        environment = os.environ | {
            "FUZZ_FOLDER": str(folder),
            "FUZZ_FILES": "\n".join(str(folder / file) for file in target.files),
            "FUZZ_MODE": target.mode,
            **dict(target.environment),
        }
        yield environment, [path for path in (seeds, HERE / "findings" / name) if path.is_dir()]


def build_with_clang(folder, program, *settings):
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "Makefile").exists():
        subprocess.run([TOP / "configure", "-q", "CC=clang", *settings], cwd=folder, check=True)
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", program], cwd=folder, check=True)
    return folder / program


def replay_target(program, name, build, more=(), **variables):
    """Returns how many inputs there were, and how many tensors were read through them."""
    with prepared(name, build) as (environment, folders):
        inputs = [path for folder in (*folders, *more) for path in sorted(folder.glob("*"))]
        result = subprocess.run(
            [program, *inputs], env=environment | variables, capture_output=True, text=True
        )
    if result.returncode != 0:
        sys.exit(f"{result.stderr[-8000:]}{name}: the last input above failed")
    return len(inputs), int(result.stdout)


def replay(options):
    for name in options.targets:
        inputs, tensors = replay_target(options.build / "tests/fuzz/replay", name, options.build)
        print(f"{name}: {inputs} inputs, {tensors} tensors read")
        if tensors == 0:
            sys.exit(f"{name}: no seed leads to a tensor, so the target tests too little")


def write_dictionary(path):
    """The short strings in the parsers are the keys and names that they look for."""
    sources = [*TOP.glob("src/format/**/*.c"), *TOP.glob("src/manifest/**/*.c")]
    words = {w for file in sources for w in re.findall(r'"[\w.:-]{2,40}"', file.read_text())}
    path.write_text("\n".join(sorted(words)))


def fuzz_target(fuzzer, name, options):
    work = options.work / name
    (work / "corpus").mkdir(parents=True, exist_ok=True)
    flags = [*LIMITS, f"-max_total_time={options.seconds}", f"-artifact_prefix={work}/"]
    write_dictionary(work / "dictionary")
    flags.append(f"-dict={work}/dictionary")
    with prepared(name, options.build) as (environment, folders), (work / "log").open("w") as log:
        command = [fuzzer, *flags, work / "corpus", *folders]
        status = subprocess.run(command, env=environment, stdout=log, stderr=log).returncode
    done = re.search(r"^Done (.*)", (work / "log").read_text(errors="replace"), re.MULTILINE)
    passed = status == 0 and done is not None
    print(f"{name}: {done[1] if passed else f'FAILED; see {work}/log'}", flush=True)
    return passed


def run(options):
    flags = "CFLAGS=-O1 -g -fsanitize=fuzzer-no-link"
    fuzzer = build_with_clang(
        options.work / "build", "tests/fuzz/fuzzer", "--enable-sanitizers", flags
    )
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = list(pool.map(lambda name: fuzz_target(fuzzer, name, options), options.targets))
    sys.exit(0 if all(passed) else 1)


def coverage(options):
    folder = options.work / "coverage"
    flags = "CFLAGS=-O1 -fprofile-instr-generate -fcoverage-mapping"
    program = build_with_clang(folder, "tests/fuzz/replay", flags)
    profiles = [folder / f"{name}.profraw" for name in options.targets]
    for name, profile in zip(options.targets, profiles, strict=True):
        corpus = [options.work / name / "corpus"]
        replay_target(program, name, options.build, corpus, LLVM_PROFILE_FILE=str(profile))
    merged = folder / "all.profdata"
    subprocess.run(["llvm-profdata", "merge", *profiles, "-o", merged], check=True)
    common = [program, f"-instr-profile={merged}", TOP / "src"]
    subprocess.run(["llvm-cov", "report", "-show-region-summary=false", *common], check=True)
    with (folder / "lines.txt").open("w") as lines:
        subprocess.run(["llvm-cov", "show", *common], stdout=lines, check=True)
    print(f"Each line's count is in {folder / 'lines.txt'}")


def main():
    commands = {"run": run, "replay": replay, "coverage": coverage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("targets", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--build", type=Path, default=".", help="where weightfs was built")
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    options = parser.parse_intermixed_args()
    for name in set(options.targets) - set(TARGETS):
        parser.error(f"there is no target {name}")
    options.targets = options.targets or list(TARGETS)
    options.build = options.build.resolve()
    options.work = options.build / "fuzz-work"
    commands[options.command](options)


if __name__ == "__main__":
    main()
