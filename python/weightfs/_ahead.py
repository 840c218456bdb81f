"""Reading small tensors in batches, since a round trip to the child costs as much as eight."""

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._process import Error

_SMALL_ELEMENTS = 16 << 10
_HELD_ELEMENTS_MAX = 4 << 20
_BATCH_MAX = 256
_UNBATCHED = 16  # a caller who wants only a few gets only those
_GAIN = 8


class ReadAhead:
    """Each tensor is handed out once. Threads that race here can only waste a read."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self.names = sorted(shapes)
        self._shapes = shapes
        self._held: dict[str, Any] = {}
        self._held_elements = 0
        self._seen: set[str] = set()
        self._served = 0

    def get(self, name: str, read: Callable[[Sequence[str]], dict[str, Any]]) -> Any:
        self._served += 1
        tensor = self._held.pop(name, None)
        if tensor is not None:
            self._held_elements -= self._elements(name)
            return tensor
        if name in self._seen:  # another pass has begun
            self._seen = set(self._held)
        followers = self._followers(name)
        self._seen.update([name], followers)
        try:
            tensors = read([name, *followers])
        except Error:
            if not followers:
                raise
            self._served, tensors = 0, read([name])  # the fault may be a follower's
        tensor = tensors.pop(name)
        self._held_elements += sum(map(self._elements, tensors))
        self._held |= tensors
        return tensor

    def clear(self) -> None:
        self._held.clear()

    def _elements(self, name: str) -> int:
        return math.prod(self._shapes[name])

    def _followers(self, name: str) -> list[str]:
        count = min(_GAIN * (self._served - _UNBATCHED) - len(self._held), _BATCH_MAX)
        room = _HELD_ELEMENTS_MAX - self._held_elements
        start = bisect_right(self.names, name)
        followers = []
        for other in self.names[start : start + max(count, 0)]:
            if other not in self._seen:
                room -= (elements := self._elements(other))
                if elements > _SMALL_ELEMENTS or room < 0:
                    break
                followers.append(other)
        return followers
