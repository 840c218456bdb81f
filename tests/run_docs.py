#!/usr/bin/env python3
"""Runs the commands that a page shows, in the current folder, and compares their output.

usage: run_docs.py [--interop] PAGE

A page is one bash session. docs/testing.md describes the blocks and the "test:" comments.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

PIECE = re.compile(
    r"^<!-- test: (?P<verb>\w+) ?(?P<argument>[^\n]*) -->$"
    r"|^```(?P<language>\w*)\n(?P<body>.*?)^```$"
    r"|^\.Bd -literal[^\n]*\n(?P<transcript>\$ .*?)^\.Ed$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Step:
    command: str
    shown: list[str] = field(default_factory=list)


def is_unfinished(command):
    here = re.search(r"(?<!<)<<\s*'?(\w+)", command)
    return command.endswith("\\") or (here and not command.endswith("\n" + here[1]))


def transcript_steps(body):
    steps = []
    for line in body.splitlines():
        if steps and is_unfinished(steps[-1].command):
            steps[-1].command += "\n" + line
        elif line.startswith("$ "):
            steps.append(Step(line[2:]))
        elif not steps:
            sys.exit(f"a transcript must start with a command, not: {line}")
        elif line.strip():
            steps[-1].shown.append(line)
    return steps


def block_steps(language, body, marks, interop):
    if "skip" in marks or ("interop" in marks and not interop):
        return []
    if "file" in marks:
        return [Step(f"printf %s {shlex.quote(body)} >{marks['file']}")]
    if language == "console":
        return transcript_steps(body)
    if language in ("sh", "bash", "shell"):
        return [Step(body)]
    if re.search(r"^\$ ", body, re.MULTILINE):
        sys.exit(f"commands outside a console block would go untested:\n{body}")
    return []


def page_steps(text, interop):
    steps, marks = [], {}
    for piece in PIECE.finditer(text):
        verb = piece["verb"]
        if verb == "setup":
            steps += block_steps("sh", piece["argument"], marks, interop)
        elif verb == "interop" or (verb in ("file", "skip") and piece["argument"]):
            marks[verb] = piece["argument"]
        elif verb:
            sys.exit(f"not understood: {piece[0]}")
        elif piece["transcript"]:
            steps += transcript_steps(piece["transcript"])
        else:
            steps += block_steps(piece["language"], piece["body"], marks, interop)
            marks = {}
    return steps


def appears(shown, output):
    """Whether the lines shown are in the output, in order and as whole words."""
    rest = " " + " ".join(output.split()) + " "
    for line in shown:
        pattern = ".*?".join(re.escape(part) for part in " ".join(line.split()).split("..."))
        found = re.search(f" {pattern}(?= )", rest)
        if not found:
            return False
        rest = rest[found.end() :]
    return True


def shell_text(step, stem):
    """A failure ends the session, unless the command shows its own status."""
    flag = "+e" if "$?" in step.command else "-e"
    return f"set {flag}\n{{ {step.command}\n}} >'{stem}.out' 2>&1\n: >'{stem}.done'\n"


def run(steps, folder):
    script = "".join(shell_text(step, folder / str(i)) for i, step in enumerate(steps))
    subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, check=False)
    for i, step in enumerate(steps):
        path = folder / f"{i}.out"
        output = path.read_text(errors="replace") if path.exists() else ""
        if not (folder / f"{i}.done").exists():
            sys.exit(f"failed: {step.command}\n{output}")
        if not appears(step.shown, output):
            shown = "\n".join(step.shown)
            sys.exit(f"$ {step.command}\n-- the page shows:\n{shown}\n-- it printed:\n{output}")


def main():
    page = Path(sys.argv[-1])
    steps = page_steps(page.read_text(), "--interop" in sys.argv)
    with tempfile.TemporaryDirectory() as folder:
        run(steps, Path(folder))
    print(f"{page.name}: {len(steps)} commands")


if __name__ == "__main__":
    main()
