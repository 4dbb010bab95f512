"""From llvm-objdump's listing of a code object to the control flow of each kernel."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

RELEASED = "tutti_released"  # the label of mark_release(), which here becomes an instruction

SYMBOL = re.compile(r"(?P<address>[0-9a-f]+) <(?P<name>.+)>:")
# Arithmetic instructions are skipped, except the addition in a long branch.
MEMORY = r"global_|flat_|buffer_|s_wait|s_barrier|s_sleep|s_memrealtime|s_sendmsg_rtn"
CONTROL = r"s_c?branch|s_endpgm|s_\w+pc_|s_call|s_add_(?:co_)?u32"
INSTRUCTION = re.compile(
    rf"\t(?P<opcode>(?:{MEMORY}|{CONTROL})\w*)(?P<operands>[^/]*)// (?P<address>\w+): (?P<encoding>\w+)"
)


class UnsupportedCode(Exception):
    """The listing has code that the checker cannot analyse."""


@dataclass(eq=False, slots=True)
class Instruction:
    address: int
    opcode: str
    operands: list[str] = field(default_factory=list)
    encoding: int = 0  # the first 32 bits
    successors: list["Instruction"] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        return f"{self.address:#x}: {' '.join([self.opcode, *self.operands])}"


def reach(starts: Iterable[Instruction], ends_path: Callable[[Instruction], bool]) -> set[Instruction]:
    """The instructions reachable from `starts`, up to and including those for which `ends_path` is true."""
    reached: set[Instruction] = set()
    pending = list(starts)
    while pending:
        for successor in pending.pop().successors:
            if successor not in reached:
                reached.add(successor)
                if not ends_path(successor):
                    pending.append(successor)
    return reached


def read_kernels(lines: Iterable[str]) -> Iterator[tuple[str, list[Instruction]]]:
    """The name and the code of each kernel, not yet linked. The code opens with a stand-in for the entry."""
    name = ""
    code: list[Instruction] = []
    for line in lines:
        if found := INSTRUCTION.match(line):
            operands = found["operands"].replace(",", " ").split()
            code.append(Instruction(int(found["address"], 16), found["opcode"], operands, int(found["encoding"], 16)))
        elif line.startswith(("\t.long", "\t<unknown>")):
            raise UnsupportedCode(f"{name} has an instruction that llvm-objdump does not know")
        elif found := SYMBOL.match(line):
            address = int(found["address"], 16)
            if found["name"].startswith(RELEASED):
                code.append(Instruction(address - 1, RELEASED))  # a branch to its address skips the release
                continue
            if code:
                yield name, code
            name, code = found["name"], [Instruction(address, "entry")]
    if code:
        yield name, code


def link(code: list[Instruction]) -> None:
    """Gives each instruction its successors. Any conditional branch may go either way."""
    addresses = [instruction.address for instruction in code]
    for index, instruction in enumerate(code):
        if instruction.opcode.startswith(("s_swappc", "s_call")):
            raise UnsupportedCode(f"{instruction} is a call")
        if not instruction.opcode.startswith(("s_branch", "s_setpc", "s_endpgm")):
            instruction.successors += code[index + 1 : index + 2]
        if instruction.opcode.startswith(("s_branch", "s_cbranch", "s_setpc")):
            target = branch_target(code, index)
            if not addresses[0] <= target <= addresses[-1]:
                raise UnsupportedCode(f"{instruction} leaves the kernel")
            instruction.successors.append(code[bisect_left(addresses, target)])


def branch_target(code: list[Instruction], index: int) -> int:
    branch = code[index]
    if not branch.opcode.startswith("s_setpc"):
        return branch.address + 4 + 4 * signed(branch.encoding, bits=16)
    # A long branch reads the program counter, adds a constant to it and writes it back.
    match [earlier for earlier in code[max(index - 8, 0) : index] if not earlier.opcode.startswith("s_wait")]:
        case [*_, read, add] if (read.opcode, read.operands) == ("s_getpc_b64", branch.operands):
            return read.address + 4 + signed(int(add.operands[-1], 0), bits=32)
    raise UnsupportedCode(f"{branch} jumps to a computed address")


def signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half
