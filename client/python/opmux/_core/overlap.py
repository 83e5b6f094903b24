"""Finds whether arrays share elements, in time near linear in their number."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from opmux._core.tensors import Array, address_of


class _Span(NamedTuple):
    start: int
    end: int
    writes: bool
    array: Array


def _span(array: Array, writes: bool) -> _Span:
    start = end = address_of(array)
    if array.flags.c_contiguous:
        return _Span(start, end + array.nbytes, writes, array)
    for size, stride in zip(array.shape, array.strides, strict=True):
        start += min((size - 1) * stride, 0)
        end += max((size - 1) * stride, 0)
    return _Span(start, end + array.itemsize, writes, array)


def _in_order(spans: Iterable[_Span]) -> list[_Span]:
    return sorted(spans, key=lambda span: span.start)


def _clusters(spans: Iterable[_Span]) -> Iterator[list[_Span]]:
    """Runs of two or more that reach into each other."""
    cluster: list[_Span] = []
    end = 0
    for span in _in_order(spans):
        if span.start >= end:
            if len(cluster) > 1:
                yield cluster
            cluster = []
        cluster.append(span)
        end = max(end, span.end)
    if len(cluster) > 1:
        yield cluster


def _run_and_period(array: Array) -> tuple[int, int]:
    """Its bytes lie in runs of that length, which start multiples of the period apart."""
    run, period = array.itemsize, 0
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if stride <= run:
            run += (size - 1) * stride
        elif size > 1:
            period = math.gcd(period, stride)
    return run, period


def _folded(cluster: list[_Span]) -> list[_Span]:
    """The spans modulo their common period. The columns of a matrix then lie side by side."""
    runs, periods = zip(*(_run_and_period(span.array) for span in cluster), strict=True)
    if not (period := math.gcd(*periods)):
        return cluster
    folded = []
    for span, run in zip(cluster, runs, strict=True):
        start = span.start % period
        folded.append(span._replace(start=start, end=start + min(run, period)))
        if start + run > period:
            folded.append(span._replace(start=0, end=min(start + run - period, start)))
    return _in_order(span for span in folded if span.start < span.end)


def overlap(written: Iterable[Array], read: Iterable[Array] = ()) -> bool:
    """Whether a written array shares an element with any other array."""
    spans = [_span(each, True) for each in written if each.size]
    if not spans:
        return False
    spans += [_span(each, False) for each in read if each.size]
    for cluster in _clusters(spans):
        writers: list[_Span] = []
        readers: list[_Span] = []
        for span in _folded(cluster):
            rivals = writers = [each for each in writers if each.end > span.start]
            if span.writes:
                readers = [each for each in readers if each.end > span.start]
                rivals = writers + readers
            if any(np.shares_memory(span.array, each.array) for each in rivals):
                return True
            (writers if span.writes else readers).append(span)
    return False
