#!/usr/bin/env python3
"""Print src/dtype/iq_grids.h, from the tables in the gguf package (pip install gguf)."""

import importlib
import textwrap
from typing import Any

# For each grid: its class in gguf.quants, and the name of its levels.
GRIDS = {
    "iq1": ("IQ1_S", "iq1"),
    "iq2_xxs": ("IQ2_XXS", "iq2"),
    "iq2_xs": ("IQ2_XS", "iq2"),
    "iq2_s": ("IQ2_S", "iq2"),
    "iq3_xxs": ("IQ3_XXS", "iq3_xxs"),
    "iq3_s": ("IQ3_S", "iq3_s"),
}

HEAD = """\
/*
 * Written by contrib/make-iq-grids.py; do not edit. The look-up grids of ggml's IQ types are
 * constants of the format, taken from the gguf package (MIT licence, copyright the ggml authors).
 *
 * A point is 16 bits: its coordinates in equal fields from the low end, each an index of a level.
 */
#ifndef TENSOR_IQ_GRIDS_H
#define TENSOR_IQ_GRIDS_H

#include <stdint.h>

/* clang-format off */"""

TAIL = """\
/* clang-format on */

#endif"""


def pack(point: list[float], levels: list[int]) -> int:
    width = 16 // len(point)
    return sum(levels.index(int(value)) << (width * i) for i, value in enumerate(point))


def grid_table(name: str, kind: Any) -> str:
    kind.init_grid()
    points = kind.grid.reshape(kind.grid_shape).tolist()
    words = " ".join(f"0x{pack(point, list(kind.grid_map)):04x}," for point in points)
    body = textwrap.indent(textwrap.fill(words, 96), "    ")
    return f"static const uint16_t {name}_grid[{len(points)}] = {{\n{body}\n}};"


def main() -> None:
    quants = importlib.import_module("gguf.quants")
    levels: dict[str, tuple[int, ...]] = {}
    tables = []
    for name, (class_name, family) in GRIDS.items():
        kind = getattr(quants, class_name)
        if levels.setdefault(family, kind.grid_map) != kind.grid_map:
            raise SystemExit(f"{class_name} no longer shares the levels of {family}")
        tables.append(grid_table(name, kind))

    print(HEAD)
    for family, values in levels.items():
        print(f"static const int8_t {family}_levels[] = {{{', '.join(map(str, values))}}};")
    for table in tables:
        print(f"\n{table}")
    print(TAIL)


if __name__ == "__main__":
    main()
