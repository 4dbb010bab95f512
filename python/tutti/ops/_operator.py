"""Defines operators that torch.compile neither drops nor reorders, as it otherwise might on only some of the ranks."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._library.effects import EffectType
from torch.library import CustomOpDef

_Function = Callable[..., Any]


def operator(name: str, outputs: _Function, mutates: str | None = None) -> Callable[[_Function], CustomOpDef]:
    """Defines torch.ops.tutti.`name`. Call one that `mutates` an argument through in_place().

    `outputs` takes the operator's arguments, and returns empty tensors like its results.
    """

    def define(function: _Function) -> CustomOpDef:
        defined = torch.library.custom_op(f"tutti::{name}", function, mutates_args=[mutates] if mutates else [])
        if not mutates:
            defined.register_effect(EffectType.ORDERED)

        def fake(*arguments: Any) -> Any:
            # One argument on the meta device is enough to bring a real call here.
            _check_one_device(zip(inspect.signature(function).parameters, arguments, strict=True))
            return outputs(*arguments)

        defined.register_fake(fake)
        return defined

    return define


def nothing(*_: object) -> None:
    """The `outputs` of an operator that has none."""


def like_input(input: Tensor, *_: object) -> Tensor:
    """The `outputs` of an operator whose result has the shape and dtype of its first argument."""
    return input.new_empty(input.shape)


def _check_one_device(arguments: Iterable[tuple[str, object]]) -> None:
    first = None
    for name, value in arguments:
        for tensor in value if isinstance(value, list) else [value]:
            if isinstance(tensor, Tensor) and tensor.device != (first := first or tensor.device):
                raise ValueError(f"{name} is on device {tensor.device}, but the first tensor is on {first}")


@operator("keep_order", nothing)
def _keep_order(tensors: list[Tensor]) -> None:
    pass


def in_place(defined: CustomOpDef, mutated: Tensor | list[Tensor], *arguments: object) -> Any:
    """An operator that mutates cannot have an effect. So it goes between two that have one, and read its tensors."""
    if not torch.compiler.is_compiling():
        return defined(mutated, *arguments)
    tensors = mutated if isinstance(mutated, list) else [mutated]
    _keep_order(tensors)
    result = defined(mutated, *arguments)
    _keep_order(tensors)
    return result
