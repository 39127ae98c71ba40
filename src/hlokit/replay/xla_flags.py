"""A replay under the flags of XLA's `replay_computation`."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

from hlokit.backends.interface import Backend, RunOptions
from hlokit.errors import RunError
from hlokit.fake_data.arguments import FakeInfeed
from hlokit.fake_data.values import fake_value
from hlokit.formats.saving import has_data
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.snapshot import Snapshot
from hlokit.replay.inputs import choose_inputs
from hlokit.replay.timing import TimedRun, replay


@dataclasses.dataclass(frozen=True)
class Replayer:
    backend: Backend
    use_fake_data: bool
    generate_fake_infeed: bool
    generate_fake_outfeed: bool
    compile_only: bool
    num_runs: int
    fake_infeed_shape: Shape | None
    fake_outfeed_shape: Shape | None

    def __call__(self, snapshot: Snapshot) -> TimedRun:
        module, needs_no_data = snapshot.module, self.use_fake_data or self.compile_only
        if not (has_data(snapshot) or needs_no_data):
            raise RunError("this input carries no data to replay with: pass --use_fake_data")
        inputs = choose_inputs(snapshot, fake=self.use_fake_data)
        options = RunOptions(fake_constants=needs_no_data, **self._feeds(module))
        runs = 0 if self.compile_only else self.num_runs
        return replay(module, inputs, self.backend, options, runs)

    def _feeds(self, module: Module) -> dict[str, Any]:
        opcodes = {each.opcode for each in module.instructions()}
        feeds: dict[str, Any] = {}
        if not opcodes.isdisjoint(("infeed", "recv")):
            if self.fake_infeed_shape:
                feeds["infeed"] = itertools.repeat(fake_value(self.fake_infeed_shape, (0,)))
            elif self.generate_fake_infeed:
                feeds["infeed"] = FakeInfeed()
        for each in module.instructions():
            if each.opcode != "outfeed" or not each.operands:
                continue
            actual, stated = each.operands[0].shape, self.fake_outfeed_shape
            if stated and stated.plain is not actual.plain:
                message = f"'{each.name}' sends {actual}, but --fake_outfeed_shape is {stated}"
                raise RunError(message, **each.locate())
            if not (stated or self.generate_fake_outfeed):
                message = f"nothing takes what '{each.name}' sends: pass --generate_fake_outfeed"
                raise RunError(message, **each.locate())
        return feeds
