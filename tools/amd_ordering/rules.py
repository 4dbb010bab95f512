"""The rules of memory ordering. Each takes a kernel's code, and yields the instructions that break it."""

from collections.abc import Callable, Iterator

from listing import RELEASED, Instruction, reach
from models import Model, is_atomic, is_store, scope

Code = list[Instruction]


def is_release(instruction: Instruction) -> bool:
    return instruction.opcode == RELEASED


def is_sleep(instruction: Instruction) -> bool:
    return instruction.opcode == "s_sleep"


def ends_search(instruction: Instruction) -> bool:
    """A barrier, a clock read or an atomic ends the search for a flag access. Clock reads and atomics lead to the
    abort word and to fault reports, whose system-scope accesses must not be mistaken for flag accesses."""
    return instruction.opcode.startswith(("s_barrier", "s_memrealtime", "s_sendmsg_rtn")) or is_atomic(instruction)


def unwaited_release(code: Code, model: Model) -> Iterator[Instruction]:
    """A flag can overtake its data: no wait comes between a store or a write-back and what follows it here."""
    yield from filter(is_release, reach(filter(is_store, code), model.waits))
    for instruction in reach(filter(model.writes_back, code), model.waits):
        if is_release(instruction) or is_store(instruction):
            yield instruction


def no_write_back(code: Code, model: Model) -> Iterator[Instruction]:
    """A release can leave data in the L2 cache."""

    def cleans(instruction: Instruction) -> bool:
        return model.writes_back(instruction) and model.has_system_scope(instruction)

    if model.write_back:  # from the entry too, since a release also covers the stores of other waves
        yield from filter(is_release, reach([code[0], *filter(is_store, code)], cleans))


def unscoped_flag(code: Code, model: Model) -> Iterator[Instruction]:
    """Stores follow a release before the kernel moves on, but none has system scope."""
    for release in filter(is_release, code):
        near = reach([release], lambda each: ends_search(each) or model.polls(each) or is_release(each))
        stores = [each for each in near if is_store(each) and not is_atomic(each)]
        if stores and not any(map(model.has_system_scope, stores)):
            yield release


def unscoped_poll(code: Code, model: Model) -> Iterator[Instruction]:
    """A loop sleeps but makes no load of system scope, so it may watch a cached flag for ever."""
    for sleep in filter(is_sleep, code):
        near = reach([sleep], lambda each: ends_search(each) or model.polls(each))
        if sleep in near and sleep not in reach(filter(model.polls, near), ends_search):
            yield sleep


def device_scope(code: Code, model: Model) -> Iterator[Instruction]:
    """A load, a store or a fence has device scope, which other GPUs do not observe."""
    for instruction in code:
        if scope(instruction) == model.device and not is_atomic(instruction):  # atomics stay on their device
            yield instruction


RULES: dict[str, Callable[[Code, Model], Iterator[Instruction]]] = {
    "unwaited-release": unwaited_release,
    "no-write-back": no_write_back,
    "unscoped-flag": unscoped_flag,
    "unscoped-poll": unscoped_poll,
    "device-scope": device_scope,
}
