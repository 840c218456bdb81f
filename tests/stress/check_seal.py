"""Checks a folder against a version 1 seal. It is written from docs/seal.md, and shares no code
with weightfs, so it tests that page as much as the seal.

    check_seal.py SEAL FOLDER

Prints each fault, or else the number of files and the pin.
"""

import hashlib
import re
import sys
from pathlib import Path
from urllib.parse import quote_from_bytes, unquote_to_bytes

BLOCK = 65536
START = b"weightfs seal 1\nblock-size 65536\n"
FILE_LINE = re.compile(rb"file (0|[1-9][0-9]*) ([0-9a-f]{64}) ([!-~]+) ([!-~]+)\n")
END_LINE = re.compile(rb"end ([0-9a-f]{64})\n")
ALGORITHMS = "md5 sha1 git-sha1 sha224 sha256 sha384 sha512 sha3-256 sha3-512 blake2b".split()
UNESCAPED = bytes(range(ord("!"), ord("~") + 1)).replace(b"%", b"")


def digest(algorithm, data):
    if algorithm == "git-sha1":
        algorithm, data = "sha1", b"blob %d\0" % len(data) + data
    return hashlib.new(algorithm.replace("-", "_"), data).hexdigest()


def require(condition, what):
    if not condition:
        sys.exit(f"not a sound seal: {what}")


def parse(seal):
    """Returns (path, size, digests, table) for each file."""
    require(seal.startswith(START), "its first two lines")
    lines, at = [], len(START)
    while line := FILE_LINE.match(seal, at):
        lines.append(line.groups())
        at = line.end()
    end = END_LINE.match(seal, at)
    require(end and end[1].decode() == digest("sha256", seal[:at]), "the header's digest")

    files, at = [], end.end()
    for size, table_digest, digests, written_path in lines:
        table = seal[at : at + 32 * -(-int(size) // BLOCK)]
        at += 32 * -(-int(size) // BLOCK)
        require(digest("sha256", table) == table_digest.decode(), "a table's digest")
        path = unquote_to_bytes(written_path)
        require(quote_from_bytes(path, UNESCAPED) == written_path.decode(), "a path's spelling")
        pairs = [text.split(":") for text in digests.decode().split(",")]
        names = [name for name, _ in pairs]
        require("sha256" in names, "sha256 is missing")
        require(names == [name for name in ALGORITHMS if name in names], "the order of digests")
        files.append((path, int(size), pairs, table))
    require(at == len(seal), "its length")
    paths = [file[0] for file in files]
    require(paths == sorted(set(paths)), "the order of files")
    return files


def faults(data, size, digests, table):
    if len(data) != size:
        yield "size"
    for number in range(len(table) // 32):
        block = data[number * BLOCK : (number + 1) * BLOCK]
        if hashlib.sha256(block).digest() != table[32 * number : 32 * (number + 1)]:
            yield f"block {number}"
    yield from (name for name, wanted in digests if digest(name, data) != wanted)


def main():
    seal, folder = Path(sys.argv[1]).read_bytes(), Path(sys.argv[2])
    files, found = parse(seal), []
    for path, *facts in files:
        name = path.decode(errors="surrogateescape")
        found += [f"{name!r}: {fault}" for fault in faults((folder / name).read_bytes(), *facts)]
    if found:
        sys.exit("\n".join(found))
    print(f"{len(files)} files, pin=sha256:{digest('sha256', seal)}")


if __name__ == "__main__":
    main()
