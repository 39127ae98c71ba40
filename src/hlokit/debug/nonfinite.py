"""Finding the instruction that makes a NaN or an infinity.

A compiled run tells whether there is any. Only then does a slower one mark each bad element with
where it was made. So the one that is reported reaches a result, and is not one that a `select`
discards on the way.
"""

from __future__ import annotations

import copy
import dataclasses
import warnings
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

import numpy as np

from hlokit.analysis.paths import paths_of
from hlokit.analysis.place import Place
from hlokit.analysis.platforms import CPU, Platform, recorded_on
from hlokit.backends.interface import RunOptions
from hlokit.custom_calls.functions import supplied_targets
from hlokit.debug.nans.carrying import Carrier
from hlokit.debug.nans.causes import Causes
from hlokit.debug.nans.marking import KINDS as KINDS
from hlokit.debug.nans.marking import FirstFound, Marking
from hlokit.debug.nans.marks import is_inexact
from hlokit.debug.nans.report import NonFinite as NonFinite
from hlokit.debug.nans.report import first_found
from hlokit.debug.nans.screening import screened
from hlokit.debug.nans.tagging import by_tagging, is_worth_tagging
from hlokit.errors import HloError, HloWarning, RunError, RunTimeoutError
from hlokit.formats.sources import Source, as_snapshot
from hlokit.ir.snapshot import Snapshot
from hlokit.ir.value import Array, Value
from hlokit.passes.flushing import flush_subnormals
from hlokit.passes.opening import with_open_kernels
from hlokit.replay.comparison import arrays_of
from hlokit.replay.inputs import Inputs, choose_inputs
from hlokit.replay.oracle import settled_copy
from hlokit.replay.running import unpack
from hlokit.replay.timing import replay
from hlokit.verifier import verify


def find_nonfinite(
    module: Source,
    *arguments: Value,
    check: Iterable[str] = ("nan",),
    options: RunOptions | None = None,
) -> NonFinite | None:
    """Runs the module, and finds the origin of the first NaN that reaches a result.

    With "inf" in `check`, it looks for infinities too. If none reaches a result, it returns the
    first that was computed. If there is none at all, it returns None, unless custom calls were
    stubbed: that is an error. A NaN in a snapshot's recorded result is always a finding.
    """
    snapshot = as_snapshot(module)
    if not arguments and (snapshot.arguments is not None or snapshot.device_arguments):
        return search(snapshot, choose_inputs(snapshot), list(check), options or RunOptions())
    runnable, given = unpack(snapshot, arguments)
    inputs = Inputs([given], "files" if arguments else "none")
    if runnable is not snapshot.module:
        snapshot = Snapshot(runnable)
    return search(snapshot, inputs, list(check), options or RunOptions())


def search(
    snapshot: Snapshot,
    inputs: Inputs,
    kinds: Collection[str],
    options: RunOptions,
    *,
    following: Collection[str] = (),
) -> NonFinite | None:
    """As `find_nonfinite`. Of the kinds in `following`, it reports only what came `before`."""
    if not kinds or not set(kinds) <= KINDS.keys():
        raise HloError(f"the checks are nan and inf, not {','.join(sorted(set(kinds)))!r}")
    verify(snapshot.module, allow_mixed_precision=True)
    is_recorded = snapshot.result is not None and inputs.origin in ("snapshot", "none")
    recorded = arrays_of(snapshot.result) if is_recorded else []
    opened = with_open_kernels(snapshot.module, supplied_targets(options.custom_calls))
    snapshot = copy.copy(snapshot)
    snapshot.module = opened
    real = dataclasses.replace(options, stub_custom_calls=False, on_finding=None)
    looking = _Search(snapshot, inputs, kinds, following, real, recorded)
    try:
        return looking.find()
    except RunError as error:
        if not options.stub_custom_calls or isinstance(error, RunTimeoutError):
            raise
    found = looking._replace(options=dataclasses.replace(real, stub_custom_calls=True)).find()
    if found is None or found.cause == "recorded":
        raise HloError(
            f"the check for {' and '.join(kinds)} is incomplete: it found none, but the results of "
            "stubbed custom calls are fake. Supply them with --plugin",
            file=snapshot.module.source.file,
        )
    return found.noting("The results of stubbed custom calls are fake, and may be the cause.")


class _Look(NamedTuple):
    found: NonFinite | None
    result: list[Array]  # of the first device

    def beside(self, plain: _Look) -> _Look:
        """Flushing is not to blame for what reaches the result without it too."""
        keys = [x and (x.place, x.element, x.reaches_result) for x in (self.found, plain.found)]
        return self._replace(found=plain.found) if keys[0] == keys[1] else self


class _Search(NamedTuple):
    snapshot: Snapshot
    inputs: Inputs
    kinds: Collection[str]
    following: Collection[str]
    options: RunOptions
    recorded: list[Array]

    def find(self) -> NonFinite | None:
        extent = self._screen()
        if extent != "anywhere":
            return self._closely(until_first=True).found if extent == "discarded" else None
        look = self._by_tagging() or self._closely()
        if not self._unlike(look):
            return look.found
        platform = recorded_on(self.snapshot) or CPU
        if platform.flushed and self.options.infeed is None:
            look = min(look, self._closely(platform).beside(look), key=self._unlike)
        missing = [(at, bad & ~ours) for at, (bad, ours) in enumerate(self._pairs(look))]
        missing = [each for each in missing if each[1].any()]
        if look.found and look.found.reaches_result:
            note = "The recorded result has them in other elements: `hlo bisect` finds out why."
            return look.found.noting(note) if self._unlike(look) else look.found
        return self._only_recorded(*missing[0]) if missing else look.found

    def _screen(self) -> Literal["nowhere", "discarded", "anywhere"]:
        """Where bad elements may be, as far as a compiled run tells."""
        if len(self.inputs.devices) > 1 or self._has_bad((*self.recorded, self.inputs.devices[0])):
            return "anywhere"
        if (module := screened(self.snapshot.module, self.kinds)) is None:
            return "anywhere"
        try:
            ((result, is_bad),) = replay(module, self.inputs, "builtin", self.options).results
        except HloError:  # the close look names the user's own instruction
            return "anywhere"
        if self._has_bad(result):
            return "anywhere"
        return "discarded" if is_bad else "nowhere"

    def _by_tagging(self) -> _Look | None:
        module, (arguments, *others) = self.snapshot.module, self.inputs.devices
        if others or "nan" not in self.kinds or not is_worth_tagging(module):
            return None
        try:
            found = by_tagging(module, arguments, self.options)
        except RunError:  # the close look may still have something to say
            return None
        # An infinity in the result would count for more than a NaN that is discarded.
        if found is None or (not found[0].reaches_result and self._has_bad(tuple(found[1]))):
            return None
        return _Look(*found)

    def _closely(self, platform: Platform | None = None, *, until_first: bool = False) -> _Look:
        """With the subnormals of `platform` flushed."""
        module, causes, options = self.snapshot.module, Causes(), self.options
        if platform:
            module = settled_copy(module, options)
            causes = Causes(flush_subnormals(module, platform), platform.name)
            options = dataclasses.replace(options, outfeed=None)
        carrier = Carrier(options, self.inputs.replicas, self.inputs.partitions)
        marking = Marking(module, {*self.kinds, *self.following}, causes, carrier, until_first)
        options = dataclasses.replace(options, observer=marking)
        try:
            with warnings.catch_warnings():
                if platform:  # the first look has given them
                    warnings.simplefilter("ignore", HloWarning)
                result = replay(module, self.inputs, "builtin", options).results[0]
        except FirstFound:
            result = ()
        except RunTimeoutError as error:  # a NaN is a likely reason that a loop does not end
            if not (found := first_found(marking, self.kinds, self.snapshot.module)):
                raise
            return _Look(found.noting(f"The run did not end ({error.message})."), [])
        return _Look(first_found(marking, self.kinds, self.snapshot.module), arrays_of(result))

    def _has_bad(self, value: Value) -> bool:
        return any(self._bad(each).any() for each in arrays_of(value) if is_inexact(each))

    def _bad(self, array: Array) -> Array:
        if not is_inexact(array):
            return np.zeros(array.shape, bool)
        test = KINDS[next(iter(self.kinds))] if len(set(self.kinds)) == 1 else _is_nonfinite
        return np.asarray(test(array))

    def _pairs(self, look: _Look) -> list[tuple[Array, Array]]:
        """The bad elements of each recorded output, and those of the replay's."""
        pairs = list(zip(self.recorded, look.result))
        if any(a.shape != b.shape for a, b in pairs):  # that is a mismatch, for `hlo run` to report
            return []
        return [(self._bad(a), self._bad(b)) for a, b in pairs]

    def _unlike(self, look: _Look) -> int:
        return sum(int((bad ^ ours).sum()) for bad, ours in self._pairs(look))

    def _only_recorded(self, at: int, missing: Array) -> NonFinite:
        module = self.snapshot.module
        element = tuple(map(int, np.unravel_index(missing.argmax(), missing.shape)))
        root, path = module.entry.root, paths_of(module).outputs[at]
        is_flat = root.opcode == "tuple" and all(each.shape.is_array for each in root.operands)
        return NonFinite(
            kind="nan" if np.isnan(self.recorded[at][element]) else "inf",
            cause="recorded",
            place=Place(root.operands[at] if is_flat else root),
            element=element,
            reaches_result=True,
            outputs=(path,) if path else (),
            notes=(
                "So only XLA makes it, as by fusing or reordering arithmetic, or only the chip's "
                "rounding does. `hlo bisect` finds the instructions.",
            ),
        )


def _is_nonfinite(array: Array) -> Array:
    return ~np.isfinite(array)
