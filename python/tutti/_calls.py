"""Checks the arrays of a communication call, and gives the C call that is to be made for it, now or later."""

import ctypes
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from tutti import _api
from tutti._arrays import Buffer, Place, buffer_of
from tutti._library import Function


class Call(NamedTuple):
    function: Function
    arguments: tuple[object, ...]  # those before the communicator and the stream
    buffers: tuple[Buffer, ...]  # must live until the call has run


def _check_pair(source: Buffer, target: Buffer, source_parts: int = 1, target_parts: int = 1) -> None:
    """Both must consist of parts of one size."""
    if source.dtype is not target.dtype:
        raise TypeError(f"the output has dtype {target.dtype.name}, but the input has {source.dtype.name}")
    if source.elements * target_parts != target.elements * source_parts:
        larger = "the input" if source_parts > 1 else "the output"
        parts = source_parts * target_parts
        rule = f"{larger} must be {parts} times as large" if parts > 1 else "they must be equally large"
        raise ValueError(f"the output has shape {tuple(target.shape)} and the input {tuple(source.shape)}, but {rule}")


def _split_rows(buffer: Buffer, rows: Sequence[int] | None, ranks: int, name: str) -> list[int]:
    """The elements for each rank. Without `rows`, the first dimension is split evenly."""
    total = buffer.shape[0] if buffer.shape else 1
    if rows is None:
        if total % ranks:
            raise ValueError(
                f"{name} has shape {tuple(buffer.shape)}, whose first dimension {ranks} ranks cannot share"
            )
        return [buffer.elements // ranks] * ranks
    rows = [operator.index(count) for count in rows]
    if len(rows) != ranks or min(rows) < 0 or sum(rows) != total:
        raise ValueError(f"{name} has shape {tuple(buffer.shape)}, which {rows} does not split among {ranks} ranks")
    return [count * math.prod(buffer.shape[1:]) * buffer.dtype.width for count in rows]


class Calls:
    """The calls of one rank of a communicator."""

    def __init__(self, rank: int, size: int, fnuz: bool) -> None:
        self._rank, self._size, self._fnuz = rank, size, fnuz

    def all_reduce(self, place: Place, array: object, out: object, op: str) -> Call:
        source, target = self._same_shape(place, array, out)
        code = source.dtype.operator(op, self._fnuz)
        arguments = (source.address, target.address, source.elements, source.dtype.code, code)
        return Call(_api.all_reduce, arguments, (source, target))

    def reduce(self, place: Place, array: object, out: object, op: str, root: int) -> Call:
        if self.checked_rank(root, "root") == self._rank:
            source, target = self._same_shape(place, array, out)
        else:
            source = target = buffer_of(array, "the input", place)
        code = source.dtype.operator(op, self._fnuz)
        arguments = (source.address, target.address, source.elements, source.dtype.code, code, root)
        return Call(_api.reduce, arguments, (source, target))

    def reduce_scatter(self, place: Place, array: object, out: object, op: str) -> Call:
        source, target = self._pair(place, array, out, source_parts=self._size)
        code = source.dtype.operator(op, self._fnuz)
        arguments = (source.address, target.address, target.elements, source.dtype.code, code)
        return Call(_api.reduce_scatter, arguments, (source, target))

    def broadcast(self, place: Place, array: object, root: int) -> Call:
        buffer = buffer_of(array, "the array", place, self.checked_rank(root, "root") != self._rank)
        return Call(_api.broadcast, (buffer.address, buffer.elements, buffer.dtype.code, root), (buffer,))

    def all_gather(self, place: Place, array: object, out: object) -> Call:
        source, target = self._pair(place, array, out, target_parts=self._size)
        arguments = (source.address, target.address, source.elements, source.dtype.code)
        return Call(_api.all_gather, arguments, (source, target))

    def gather(self, place: Place, array: object, out: object, root: int) -> Call:
        if self.checked_rank(root, "root") == self._rank:
            source, target = self._pair(place, array, out, target_parts=self._size)
        else:
            source = target = buffer_of(array, "the input", place)
        arguments = (source.address, target.address, source.elements, source.dtype.code, root)
        return Call(_api.gather, arguments, (source, target))

    def scatter(self, place: Place, array: object, out: object, root: int) -> Call:
        if self.checked_rank(root, "root") == self._rank:
            source, target = self._pair(place, array, out, source_parts=self._size)
        else:
            source = target = buffer_of(out, "the output", place, True)
        arguments = (source.address, target.address, target.elements, target.dtype.code, root)
        return Call(_api.scatter, arguments, (source, target))

    def all_to_all(
        self, place: Place, array: object, out: object, rows: Sequence[int] | None, out_rows: Sequence[int] | None
    ) -> Call:
        source, target = buffer_of(array, "the input", place), buffer_of(out, "the output", place, True)
        sent = _split_rows(source, rows, self._size, "the input")
        if rows is None and out_rows is None:
            _check_pair(source, target)
            return Call(_api.all_to_all, (source.address, target.address, sent[0], source.dtype.code), (source, target))
        _check_pair(source, target._replace(elements=source.elements))
        received = _split_rows(target, out_rows, self._size, "the output")
        arguments = (source.address, *self._extents(sent), target.address, *self._extents(received), source.dtype.code)
        return Call(_api.all_to_all_v, arguments, (source, target))

    def send(self, place: Place, array: object, peer: int) -> Call:
        return self._message(_api.send, buffer_of(array, "the array", place), peer)

    def recv(self, place: Place, array: object, peer: int) -> Call:
        return self._message(_api.recv, buffer_of(array, "the array", place, True), peer)

    def checked_rank(self, rank: int, name: str) -> int:
        if not 0 <= operator.index(rank) < self._size:  # ctypes would wrap a large number round
            raise ValueError(f"{name} is {rank}, not one of the ranks 0 to {self._size - 1}")
        return rank

    def _message(self, function: Function, buffer: Buffer, peer: int) -> Call:
        arguments = (buffer.address, buffer.elements, buffer.dtype.code, self.checked_rank(peer, "peer"))
        return Call(function, arguments, (buffer,))

    def _extents(self, counts: list[int]) -> tuple[object, object]:
        """The counts and the offsets, as C arrays."""
        array = ctypes.c_size_t * self._size
        return array(*counts), array(*itertools.accumulate(counts[:-1], initial=0))

    @staticmethod
    def _pair(
        place: Place, array: object, out: object, source_parts: int = 1, target_parts: int = 1
    ) -> tuple[Buffer, Buffer]:
        source, target = buffer_of(array, "the input", place), buffer_of(out, "the output", place, True)
        _check_pair(source, target, source_parts, target_parts)
        return source, target

    @classmethod
    def _same_shape(cls, place: Place, array: object, out: object) -> tuple[Buffer, Buffer]:
        """If `out` is None, the call is in place."""
        if out is None:
            buffer = buffer_of(array, "the array", place, True)
            return buffer, buffer
        source, target = cls._pair(place, array, out)
        if source.shape != target.shape:
            raise ValueError(f"the output has shape {tuple(target.shape)}, but the input has {tuple(source.shape)}")
        return source, target
