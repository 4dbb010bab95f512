"""Runs a GEMM and its collective through tutti/overlap.h, with one overlap for each shape."""

import ctypes
import dataclasses
import weakref
from typing import Any

import torch
from torch import Tensor

from tutti.communicator import Communicator
from tutti.ops import _api
from tutti.ops._groups import is_capturing
from tutti.ops._operands import Operands

# A GEMM with fewer rows has no two chunks of whole tiles, so autotuning would only cost time.
MIN_TUNED_ROWS = 256
# Graphs may hold an overlap, so none is ever evicted. A program whose shapes keep changing stops tuning here.
MAX_TUNED_SHAPES = 64

_overlaps: weakref.WeakKeyDictionary[Communicator, dict[object, ctypes.c_void_p]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Product:
    """out = input @ weight.T with a collective of `kind`, as matrices. `full` has the rows of all ranks."""

    communicator: Communicator
    operands: Operands
    kind: int
    input: Tensor
    weight: Tensor
    full: Tensor
    out: Tensor
    norm: _api.LayerNorm | None = None

    def run(self, chunks: int | None) -> None:
        if chunks is not None and not 1 <= chunks <= _api.MAX_CHUNKS:
            raise ValueError(f"chunks is {chunks}, not None or from 1 to {_api.MAX_CHUNKS}")
        if chunks == 1 or self.full.numel() == 0 or (chunks is None and len(self.full) < MIN_TUNED_ROWS):
            return self._run_in_series()

        known = _overlaps.setdefault(self.communicator, {})
        key = self.kind, self.full.shape, self.weight.shape, self.input.dtype, chunks, self.norm is None
        if key not in known and (is_capturing() or len(known) == MAX_TUNED_SHAPES):
            return self._run_in_series()

        gemm = _api.Callback(_api.Gemm)
        shard = {_api.GEMM_REDUCE_SCATTER: self.out, _api.ALL_GATHER_GEMM: self.input}.get(self.kind)
        args = _api.OverlapArgs(gemm.pointer, None, self.full.data_ptr(), None if shard is None else shard.data_ptr())
        if self.norm is not None:
            args.norm = ctypes.pointer(self.norm)
        with gemm.running(self._multiply):
            if key not in known:
                known[key] = self._create(args, chunks)
            _api.overlap_launch(known[key], args, self.operands.stream)

    def _create(self, args: _api.OverlapArgs, chunks: int | None) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        config = _api.OverlapConfig(self.kind, *self.full.shape, self.operands.datatype, chunks or 0)
        _api.overlap_create(handle, self.communicator.handle, config, args, self.operands.stream)
        _api.release_with(self.communicator, _api.overlap_destroy, handle)
        return handle

    def _multiply(self, pointer: Any, *_: object) -> None:
        """The tuttiGemm_t. Its stream is the current one."""
        rows = pointer.contents
        wanted = slice(rows.first, rows.first + rows.count)
        if self.kind != _api.ALL_GATHER_GEMM:
            torch.mm(self.input[wanted], self.weight.T, out=self._rows_at(rows))
        else:
            source = self.input if rows.data == self.input.data_ptr() else self._rows_at(rows)
            torch.mm(source, self.weight.T, out=self.out[wanted])

    def _rows_at(self, rows: _api.Rows) -> Tensor:
        first = (rows.data - self.full.data_ptr()) // (self.full.shape[1] * self.full.itemsize)
        return self.full[first : first + rows.count]

    def _run_in_series(self) -> None:
        if self.kind == _api.ALL_GATHER_GEMM:
            self.communicator.all_gather(self.input, self.full)
            torch.mm(self.full, self.weight.T, out=self.out)
            return
        torch.mm(self.input, self.weight.T, out=self.full)
        if self.kind == _api.GEMM_REDUCE_SCATTER:
            self.communicator.reduce_scatter(self.full, self.out)
        elif self.norm is None:
            self.communicator.all_reduce(self.full)
        else:
            matrix = self.full.data_ptr(), *self.full.shape, self.operands.datatype
            _api.all_reduce_layer_norm(*matrix, self.norm, self.communicator.handle, self.operands.stream)
