"""Notices when tensors get other memory, another shape, other strides or another dtype.

In PyTorch `share_memory_()`, `x.data = y` and `t_()` all do that, and none tells anyone. Asking
each tensor takes about 150 ns, which for a prepared call on thousands is half of the call. So a
watch copies the few words in which each library keeps those facts, and compares them in one step.
It reads a structure only after it has found the pointer to that structure unchanged.
"""

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opmux._core.tensors import Array, Memory

_WORD = 8
_INLINE_RANK = 5  # PyTorch keeps the sizes and strides of a higher rank elsewhere.
_MEMORY = np.asarray(Memory(None, _WORD, "i64", (1 << 56,)))  # The address space, but for word 0.


class _Copy:
    """Of some words of structures, each given as its address and the numbers of those words."""

    def __init__(self, structures: Iterable[tuple[int, Iterable[int]]]) -> None:
        places = [address // _WORD - 1 + word for address, words in structures for word in words]
        self._places = np.array(places, np.intp)
        self._then = _MEMORY.take(self._places).tobytes()
        self._now = bytearray(self._then)
        self._words = np.frombuffer(self._now, np.int64)

    @property
    def words(self) -> list[int]:
        words: list[int] = np.frombuffer(self._then, np.int64).tolist()
        return words

    def unchanged(self) -> bool:
        _MEMORY.take(self._places, None, self._words, "clip")  # That mode writes no second copy.
        return self._now == self._then


def _of_arrays(arrays: Sequence[Array]) -> list[_Copy]:
    """NumPy's ABI fixes the fields: data, rank, sizes, strides, base, dtype and flags."""
    first = object.__basicsize__ // _WORD
    fields = _Copy((id(each), range(first, first + 7)) for each in arrays)
    lists = zip(arrays, fields.words[2::7], fields.words[3::7], strict=True)
    return [fields, _Copy((at, range(x.ndim)) for x, *both in lists for at in both)]


def _views_of(arrays: Sequence[Array]) -> list[Any]:
    """The same words as views, which are quicker to compare while they are few."""
    views = []
    for each in arrays:
        fields = _MEMORY[(id(each) + object.__basicsize__) // _WORD - 1 :][:7]
        lists = [_MEMORY[at // _WORD - 1 :][: each.ndim] for at in fields[2:4] if each.ndim]
        views += [view.data for view in (fields, *lists)]
    return views


class _Layout(NamedTuple):
    """Which words hold what, in PyTorch's Python object, its TensorImpl and its StorageImpl."""

    tensor: int
    storage: int
    rank: int  # The sizes follow, and then the strides.
    others: list[int]  # The offset, the dtype and the dispatch keys.
    data: int


@functools.cache
def _torch_layout() -> _Layout | None:
    """Found by looking for a probe's values. None if this PyTorch keeps them in some other way."""

    def words(address: int, count: int) -> list[int]:
        return _Copy([(address, range(count))]).words

    torch = sys.modules["torch"]
    sizes, strides, offset = [2, 3, 4, 5, 6], [11, 13, 17, 19, 23], 29
    probe = torch.empty(512, dtype=torch.float32, device="cpu").as_strided(sizes, strides, offset)
    storage, before = probe.untyped_storage(), words(probe._cdata, 22)
    probe.data = torch._neg_view(probe.view(torch.int32))
    changed = [i for i, word in enumerate(words(probe._cdata, 22)) if word != before[i]]
    try:
        at = before.index(offset)
        layout = _Layout(
            words(id(probe), torch.Tensor.__basicsize__ // _WORD).index(probe._cdata),
            before.index(storage._cdata),
            at - 2 * _INLINE_RANK - 1,
            [at, *(each for each in changed if each > at)],
            words(storage._cdata, 6).index(storage.data_ptr()),
        )
    except ValueError:
        return None
    as_expected = before[layout.rank : at] == [len(sizes), *sizes, *strides]
    return layout if as_expected and len(layout.others) == 3 else None


def _of_tensors(tensors: Sequence[Any], at: _Layout) -> list[_Copy]:
    def fields(rank: int) -> list[int]:
        sizes = range(at.rank + 1, at.rank + 1 + rank)
        return [at.storage, at.rank, *sizes, *(each + _INLINE_RANK for each in sizes), *at.others]

    objects = _Copy((id(each), [at.tensor]) for each in tensors)
    storages = _Copy((address, [at.storage]) for address in objects.words).words
    return [
        objects,
        _Copy(zip(objects.words, [fields(each.ndim) for each in tensors], strict=True)),
        _Copy((address, [at.data]) for address in storages),
    ]


def _ask(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.is_neg()


class Watch:
    """For one thread at a time. It may report a harmless change, but misses no other."""

    def __init__(self, arrays: Sequence[Array], tensors: Sequence[Any]) -> None:
        self._alive = arrays, tensors
        few = len(arrays) <= 8
        self._views = _views_of(arrays) if few else []
        self._viewed = list(map(bytearray, self._views))
        self._copies = [] if few else _of_arrays(arrays)
        self._asked = list(tensors)
        if len(tensors) > 32 and (layout := _torch_layout()):
            self._copies += _of_tensors([x for x in tensors if x.ndim <= _INLINE_RANK], layout)
            self._asked = [x for x in tensors if x.ndim > _INLINE_RANK]
        self._answers = list(map(_ask, self._asked))

    def unchanged(self) -> bool:
        if (
            self._viewed != self._views
            or self._copies
            and not all(map(_Copy.unchanged, self._copies))
        ):
            return False
        return not self._asked or list(map(_ask, self._asked)) == self._answers
