"""The instructions and modifiers that make up a release and a poll on each family of AMD GPUs."""

from dataclasses import dataclass

from listing import Instruction


@dataclass(frozen=True)
class Model:
    targets: tuple[str, ...]  # prefixes of the target names
    wait: tuple[str, str]  # the wait for all of a wave's stores: opcode prefix and operand
    write_back: str | None = None  # the L2 write-back opcode, if a release needs one
    system: frozenset[str] = frozenset()  # the modifiers that give a store or a write-back system scope
    system_load: frozenset[str] = frozenset()
    device: frozenset[str] | None = None  # the modifiers for device scope, if it differs from system scope

    def waits(self, instruction: Instruction) -> bool:
        return instruction.opcode.startswith(self.wait[0]) and self.wait[1] in instruction.operands

    def writes_back(self, instruction: Instruction) -> bool:
        return instruction.opcode == self.write_back

    def has_system_scope(self, instruction: Instruction) -> bool:
        return scope(instruction) >= self.system

    def polls(self, instruction: Instruction) -> bool:
        # Before gfx942, a non-temporal load has these modifiers too, with slc.
        return is_load(instruction) and scope(instruction) >= self.system_load and "slc" not in instruction.operands


def scope(instruction: Instruction) -> frozenset[str]:
    return frozenset(word for word in instruction.operands if word.startswith(("sc0", "sc1", "glc", "dlc", "scope:")))


def is_load(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("global_load", "flat_load"))


def is_atomic(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("global_atomic", "flat_atomic"))


def is_store(instruction: Instruction) -> bool:
    return instruction.opcode.startswith(("global_store", "flat_store")) or is_atomic(instruction)


GLC = frozenset({"glc"})
SC0_SC1 = frozenset({"sc0", "sc1"})
SCOPE_SYS = frozenset({"scope:SCOPE_SYS"})

MODELS = (
    Model(("gfx906", "gfx908"), ("s_waitcnt", "vmcnt(0)"), system_load=GLC),
    Model(("gfx90a",), ("s_waitcnt", "vmcnt(0)"), "buffer_wbl2", system_load=GLC),
    Model(("gfx942", "gfx950"), ("s_waitcnt", "vmcnt(0)"), "buffer_wbl2", SC0_SC1, SC0_SC1, frozenset({"sc1"})),
    Model(("gfx103",), ("s_waitcnt_vscnt", "0x0"), system_load=GLC | {"dlc"}),
    Model(("gfx110", "gfx115"), ("s_waitcnt_vscnt", "0x0"), system_load=GLC),
    Model(("gfx120",), ("s_wait_storecnt", "0x0"), "global_wb", SCOPE_SYS, SCOPE_SYS, frozenset({"scope:SCOPE_DEV"})),
)


def model_of(target: str) -> Model | None:
    return next((model for model in MODELS if target.startswith(model.targets)), None)
