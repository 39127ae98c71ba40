"""The scope and the line that an instruction's rounding is charged to."""

from __future__ import annotations

from hlokit.analysis.dataflow import Dataflow, Position, same_memory
from hlokit.analysis.place import Place
from hlokit.analysis.scopes import op_name
from hlokit.analysis.source_lines import own_line
from hlokit.ir.calls import operands_of
from hlokit.ir.instruction import Instruction
from hlokit.ir.module import Module
from hlokit.ir.shape import ShapeIndex


class Attribution:
    """A compiler turns a bf16 op into an f32 op and a `convert` with no metadata. The rounding
    then happens in the convert, often in another fusion, but it is still that op's."""

    def __init__(self, module: Module) -> None:
        self._fusions = {x["calls"]: x for x in module.instructions() if x.opcode == "fusion"}
        self._dataflow = Dataflow(self._step, enters=())

    def author(self, instruction: Instruction) -> Instruction:
        """The instruction whose metadata counts for this one: as a rule, itself."""
        if instruction.opcode != "convert":
            return instruction
        source, _ = self._dataflow.definition((instruction, ()))
        return source if op_name(source) and source.operands else instruction

    def line(self, place: Place) -> str:
        """As `file:number`. It is empty where the module does not say."""
        candidates = (self.author(place.instruction), *(x.caller for x in reversed(place.path)))
        return next((f"{x.file}:{x.line}" for x in map(own_line, candidates) if x), "")

    def _step(self, instruction: Instruction, index: ShapeIndex) -> Position | None:
        if instruction.opcode == "fusion":
            return instruction["calls"].root, index
        if instruction.opcode == "parameter":
            fusion = self._fusions.get(instruction.parent)
            return (operands_of(fusion, instruction)[0], index) if fusion else None
        if instruction.opcode == "convert" or instruction.op.moves == slice(1):
            return None if op_name(instruction) else (instruction.operands[0], index)
        return same_memory(instruction, index)
