"""What of a module the observer is to be shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hlokit.backends.interface import Observer
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction


class Watchlist:
    def __init__(
        self, observer: Any, entry: Computation, computations: Sequence[Computation]
    ) -> None:
        self.show = observer  # which may be a plain function
        self.observer = observer if isinstance(observer, Observer) else Observer()
        self.watched: set[Instruction] = set()
        self.with_operands: set[Instruction] = set()
        self.announced: set[Computation] = set()  # with something watched inside
        if observer is None:
            return
        run_whole = {entry}
        for computation in reversed(computations):
            for instruction in computation if computation in run_whole else ():
                if instruction.op.calls_whole:
                    run_whole.update(instruction.called_computations)
        for computation in filter(run_whole.__contains__, computations):
            wanted = list(filter(self.observer.wants, computation))
            self.watched.update(wanted)
            self.with_operands.update(filter(self.observer.needs_operands_of, wanted))
            if wanted or not self.announced.isdisjoint(computation.callees):
                self.announced.add(computation)
