"""Stand-ins for safe_open and load_file of safetensors."""

import ctypes
import math
from collections.abc import Sequence
from contextlib import closing
from numbers import Integral
from typing import Any

from ._ahead import ReadAhead
from ._client import Client, Read
from ._frameworks import Framework
from ._process import USAGE, Error, Source
from ._progress import Progress

_STAGING_BYTES = 32 << 20  # the most that is read at once of rows that are wanted only in part
_BLOCK_BYTES = 64 << 10


class safe_open:
    """The tensors that "weightfs export" would write, each checked when it is read.

    `filename` is any SOURCE or SOURCE::NAME, and `framework` is "pt" or "np".
    """

    def __init__(
        self, filename: Source, framework: str = "pt", device: object = "cpu", **options: object
    ) -> None:
        options.pop("backend", None)  # safetensors' choice between two ways to the same bytes
        self._client = Client(filename, options)
        try:
            self._framework = Framework(framework, device)  # imported while the child starts
            contents = self._client.receive_contents()
        except BaseException:
            self._client.abort()
            raise
        self._tensors: list[tuple[str, str, list[int]]] = contents["tensors"]
        self._files: list[tuple[str, int]] = contents["files"]
        self._indexes = {name: index for index, (name, _, _) in enumerate(self._tensors)}
        self._ahead = ReadAhead({name: shape for name, _, shape in self._tensors})

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an open model cannot be pickled; fork, or open it in each process")

    def close(self) -> None:
        """Tensors that have been read stay valid."""
        self._client.process.log_messages()
        self._client.close()
        self._ahead.clear()

    def keys(self) -> list[str]:
        return list(self._ahead.names)

    def offset_keys(self) -> list[str]:
        """The names in the checkpoint's own order."""
        return list(self._indexes)

    def metadata(self) -> dict[str, str]:
        return {"format": "pt"}

    def get_tensor(self, name: str) -> Any:
        return self._framework.place(self._ahead.get(name, self._read_tensors))

    def get_tensors(self) -> dict[str, Any]:
        if self._framework.on_host:
            return self._read_tensors(self.offset_keys())
        # One at a time, so that the host never holds the whole model.
        tensors, dtype = {}, self._framework.dtype
        total = sum(math.prod(shape) * dtype(stored).itemsize for _, stored, shape in self._tensors)
        with closing(Progress(total)) as progress:
            for name in self._indexes:
                tensors[name] = self.get_tensor(name)
                progress.done += tensors[name].nbytes
                if progress.is_due():
                    progress.draw()
        return tensors

    def get_slice(self, name: str) -> "Slice":
        index = self._index(name)
        return Slice(self._client, self._framework, index, *self._tensors[index][1:])

    def files(self) -> dict[str, bytes]:
        """The configuration and tokenizer files, checked, by their names."""
        buffers = {path: ctypes.create_string_buffer(size) for path, size in self._files}
        self._client.read(
            [
                (index, 0, len(buffer), ctypes.addressof(buffer), buffer)
                for index, buffer in enumerate(buffers.values(), len(self._tensors))
            ]
        )
        return {path: buffer.raw for path, buffer in buffers.items()}

    def _index(self, name: str) -> int:
        if name not in self._indexes:
            raise Error(f"the model does not contain tensor {name!r}", USAGE)
        return self._indexes[name]

    def _read_tensors(self, names: Sequence[str]) -> dict[str, Any]:
        framework, tensors = self._framework, {}
        reads: list[Read] = []
        for name in names:
            index = self._index(name)
            _, stored, shape = self._tensors[index]
            tensor, address, size = framework.empty(
                framework.dtype(stored), framework.shape(stored, shape)
            )
            tensors[name] = tensor
            reads.append((index, 0, size, address, tensor))
        self._client.read(reads)
        return tensors


class Slice:
    """A tensor that has not been read. Indexing it reads the rows that are chosen."""

    def __init__(
        self, client: Client, framework: Framework, index: int, stored: str, shape: list[int]
    ) -> None:
        self._client, self._framework = client, framework
        self._index, self._stored, self._shape = index, stored, shape

    def get_shape(self) -> list[int]:
        return list(self._shape)

    def get_dtype(self) -> str:
        return self._stored

    def __getitem__(self, key: Any) -> Any:
        dtype = self._framework.dtype(self._stored)
        shape = list(self._framework.shape(self._stored, self._shape))
        keys = list(key) if isinstance(key, tuple) else [key]
        if not all(map(_is_basic, keys)):
            return self._framework.place(self._read(dtype, 0, shape, [])[key])
        choices = _choices(keys, shape)
        start = 0
        while choices and isinstance(row := choices[0], int):
            choices, shape = choices[1:], shape[1:]
            start += row * math.prod(shape) * dtype.itemsize
        return self._framework.place(self._read(dtype, start, shape, choices))

    def _read(self, dtype: Any, start: int, shape: list[int], choices: list[int | range]) -> Any:
        """The choices, of which the first is a range, from the part with this start and shape."""
        rows = choices[0] if choices else None
        if not isinstance(rows, range):
            return self._read_rows(dtype, start, shape, range(1), [])
        width = math.prod(shape[1:]) * dtype.itemsize
        # Rows that lie this close are read with the gaps between them.
        stride = rows.step if abs(rows.step) * width <= _BLOCK_BYTES else 1
        if stride == 1 and choices[1:] == [range(length) for length in shape[1:]]:
            return self._read_rows(dtype, start, shape[1:], rows, [len(rows)])
        lengths = [len(choice) for choice in choices if isinstance(choice, range)]
        out, _, size = self._framework.empty(dtype, lengths)
        key = (slice(None, None, stride), *map(_as_key, choices[1:]))
        count = max(1, _STAGING_BYTES // max(1, width * abs(stride)))
        for at in range(0, len(rows) if size else 0, count):
            some = rows[at : at + count]
            if stride != 1:
                some = range(min(some[0], some[-1]), max(some[0], some[-1]) + 1)
            out[at : at + count] = self._read_rows(dtype, start, shape[1:], some, [len(some)])[key]
        return out

    def _read_rows(
        self, dtype: Any, start: int, row_shape: list[int], rows: range, outer: list[int]
    ) -> Any:
        out, address, size = self._framework.empty(dtype, outer + row_shape)
        width = math.prod(row_shape) * dtype.itemsize
        if size == 0:
            reads: list[Read] = [(self._index, 0, 0, address, out)]
        elif rows.step == 1:
            reads = [(self._index, start + rows[0] * width, size, address, out)]
        else:
            reads = [
                (self._index, start + row * width, width, address + at * width, out)
                for at, row in enumerate(rows)
            ]
        self._client.read(reads)
        return out


def _is_basic(key: object) -> bool:
    return key is ... or isinstance(key, slice | Integral) and not isinstance(key, bool)


def _choices(keys: list[Any], shape: list[int]) -> list[int | range]:
    """What an index chooses along each axis."""
    at = keys.index(...) if ... in keys else len(keys)
    before, after = keys[:at], keys[at + 1 :]
    if ... in after or len(before) + len(after) > len(shape):
        raise IndexError(f"too many indices for a tensor of shape {shape}")
    keys = before + [slice(None)] * (len(shape) - len(before) - len(after)) + after
    try:
        return [range(length)[key] for key, length in zip(keys, shape, strict=True)]
    except IndexError:
        raise IndexError(f"an index is out of bounds for a tensor of shape {shape}") from None


def _as_key(choice: int | range) -> int | slice:
    if isinstance(choice, int):
        return choice
    return slice(choice.start, choice.stop if choice.stop >= 0 else None, choice.step)


def load_file(
    filename: Source, framework: str = "pt", device: object = "cpu", **options: object
) -> dict[str, Any]:
    """All the tensors that "weightfs export" would write, checked."""
    with safe_open(filename, framework, device, **options) as model:
        return model.get_tensors()
