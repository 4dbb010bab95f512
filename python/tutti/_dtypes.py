"""Element types and operators, by the names that NumPy and PyTorch share."""

from typing import Literal, NamedTuple

Op = Literal["sum", "prod", "max", "min", "avg"]

_OPERATORS = {"sum": 0, "prod": 1, "max": 2, "min": 3, "avg": 4}
_LINEAR = {name: _OPERATORS[name] for name in ("sum", "avg")}
_LOGICAL = {"sum": _OPERATORS["max"], "prod": _OPERATORS["min"], "max": _OPERATORS["max"], "min": _OPERATORS["min"]}
_UINT8 = 1


class DataType(NamedTuple):
    name: str
    code: int  # an ncclDataType_t
    width: int = 1  # how many elements of `code` make one of this type
    operators: dict[str, int] = _OPERATORS  # the ncclRedOp_t of each operator that it has
    fnuz: bool | None = None  # for fp8, the encoding that a device must have to reduce it

    def operator(self, op: str, device_has_fnuz: bool) -> int:
        """The ncclRedOp_t for `op`."""
        if op not in _OPERATORS:
            raise ValueError(f"op is {op!r}, not one of {', '.join(_OPERATORS)}")
        if op not in self.operators:
            raise TypeError(f"dtype {self.name} cannot be reduced with {op}")
        if self.fnuz is (not device_has_fnuz):
            encoding = "FNUZ" if device_has_fnuz else "OCP"
            raise TypeError(
                f"dtype {self.name} cannot be reduced on this device, whose fp8 has the {encoding} encodings"
            )
        return self.operators[op]


DATA_TYPES = {
    dtype.name: dtype
    for dtype in (
        DataType("int8", 0),
        DataType("uint8", _UINT8),
        DataType("int32", 2),
        DataType("uint32", 3),
        DataType("int64", 4),
        DataType("uint64", 5),
        DataType("float16", 6),
        DataType("float32", 7),
        DataType("float64", 8),
        DataType("bfloat16", 9),
        DataType("float8_e4m3fn", 10, fnuz=False),
        DataType("float8_e4m3fnuz", 10, fnuz=True),
        DataType("float8_e5m2", 11, fnuz=False),
        DataType("float8_e5m2fnuz", 11, fnuz=True),
        DataType("bool", _UINT8, operators=_LOGICAL),
        DataType("complex32", 6, 2, _LINEAR),
        DataType("complex64", 7, 2, _LINEAR),
        DataType("complex128", 8, 2, _LINEAR),
        # These move as bytes.
        DataType("int16", _UINT8, 2, {}),
        DataType("uint16", _UINT8, 2, {}),
        DataType("float8_e8m0fnu", _UINT8, 1, {}),
        DataType("float4_e2m1fn_x2", _UINT8, 1, {}),
    )
}


def data_type(dtype: object, name: str = "the array") -> DataType:
    """`dtype` is NumPy's, PyTorch's or a name. `name` is what a message calls its array."""
    text = str(dtype).removeprefix("torch.")  # for the other byte order NumPy gives a code, such as ">f4"
    if text not in DATA_TYPES:
        raise TypeError(f"{name} has dtype {text}, which is not one of {', '.join(DATA_TYPES)}")
    return DATA_TYPES[text]
