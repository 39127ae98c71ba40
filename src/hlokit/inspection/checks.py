"""Whether a module from any source is valid, and whether two are the same."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hlokit import verifier
from hlokit.errors import HloError, ParseError, VerifyError, printable
from hlokit.formats.atomic import StrPath
from hlokit.formats.picking import Reading
from hlokit.formats.sources import Source, as_module
from hlokit.ir import equality
from hlokit.ir.computation import Computation
from hlokit.ir.instruction import Instruction
from hlokit.reports import Lines, ListReport, Section

_FIELDS = "rule computation instruction expected actual python_source".split()


def verify(
    module: Source, layout_sensitive: bool = False, allow_mixed_precision: bool = False
) -> None:
    """Raises a `VerifyError` unless the module is valid. Its `errors` are all that were found.

    With `layout_sensitive`, shapes that must be the same must have the same layout too. With
    `allow_mixed_precision`, an op may mix floating-point types, as it may in optimized modules.
    """
    verifier.verify(as_module(module), layout_sensitive, allow_mixed_precision)


class Verdict(NamedTuple):
    """What the readers and the verifier say of one file."""

    file: str
    errors: Sequence[HloError] = ()

    @property
    def valid(self) -> bool:
        """Whether there are no errors."""
        return not self.errors

    def to_json(self) -> dict[str, Any]:
        """Its row of `hlo verify --json`."""
        errors = [
            each.to_json() | {name: getattr(each, name, None) for name in _FIELDS}
            for each in self.errors
        ]
        return {"file": self.file, "valid": self.valid, "errors": errors}

    def __str__(self) -> str:
        return "\n".join(map(str, self.errors)) or f"{printable(self.file)}: ok"


class Verdicts(ListReport[Verdict]):
    """The report of `verify_files`, and the list of each file's `Verdict`."""

    def _sections(self, top: int | None) -> Iterator[Section]:
        yield Lines([line for each in self for line in str(each).split("\n")])


def verify_files(
    *paths: StrPath,
    layout_sensitive: bool = False,
    allow_mixed_precision: bool = False,
    legacy: bool = False,
    lenient: bool = False,
) -> Verdicts:
    """Checks every module in files and dump folders, as `hlo verify` does."""
    reading, rules = Reading(legacy, lenient), (layout_sensitive, allow_mixed_precision)
    return Verdicts(verdict_on(file, reading, *rules) for file in reading.files(paths))


def verdict_on(
    file: str, reading: Reading, layout_sensitive: bool, allow_mixed_precision: bool
) -> Verdict:
    try:
        for module in reading.modules(file):
            verifier.verify(module, layout_sensitive, allow_mixed_precision)
    except HloError as error:
        return Verdict(
            file, error.errors if isinstance(error, VerifyError | ParseError) else [error]
        )
    return Verdict(file)


def structurally_equal(
    a: Source | Computation | Instruction,
    b: Source | Computation | Instruction,
    *,
    layouts: bool = True,
) -> bool:
    """Whether two modules or computations, or two instructions with all that they depend on, are
    the same graph. Constants are compared bit for bit. In a scheduled module, order counts."""
    first, second = (
        x if isinstance(x, Computation | Instruction) else as_module(x) for x in (a, b)
    )
    return equality.structurally_equal(first, second, layouts=layouts)
