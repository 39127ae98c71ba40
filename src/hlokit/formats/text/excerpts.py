"""What becomes of text that the strict grammar refuses: an excerpt with a warning, or an error."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from hlokit.errors import ParseError, shorten
from hlokit.formats.text.memory_reports import MemoryReport
from hlokit.formats.text.open_assembly import Fault, Loss
from hlokit.formats.text.pasted import HEADER, starts_as_hlo
from hlokit.formats.text.recovery import Recovery
from hlokit.formats.text.scanner import Scanner
from hlokit.ir.gaps import is_gap
from hlokit.ir.module import Module
from hlokit.ir.source import SourceText
from hlokit.units import counted

_MOST_ERRORS = 50
_MOST_PLACES = 3
_MOST_NAMES = 6
_FLAG = "--lenient (lenient=True)"


def read_report(
    text: str, source: SourceText, legacy: bool, lenient: bool
) -> tuple[Module, dict[str, int | None]] | None:
    """The module and the warnings of an out-of-memory report. None for any other text."""
    if not (report := MemoryReport.find(text)):
        return None
    what = f"an out-of-memory report of {counted(len(report.entries), 'array')}"
    if not lenient:
        message = f"this is not a module, but {what}; {_FLAG} reads it"
        raise ParseError(message, **source.locate(report.entries[0].span.start))
    quoted, remarks = None, dict[str, int | None]({f"read {what}": None})
    if quotes := report.quotes_in(text):
        with contextlib.suppress(ParseError):  # its entries state their shapes too
            quoted, remarks = recover(quotes, quotes, source, None, legacy=legacy, lenient=True)
    return report.module(quoted, source), remarks


def recover(
    text: str,
    cleaned: str,
    source: SourceText,
    refusal: ParseError | None,
    *,
    legacy: bool,
    lenient: bool,
) -> tuple[Module, dict[str, int | None]]:
    """The module and its warnings. `refusal` is the strict grammar's error, if it had one."""
    # With no header to go by, cleaning may have dropped some of what was quoted.
    header = HEADER.search(cleaned)
    scanner = Scanner(cleaned if header and cleaned.find(" = ", header.end()) > 0 else text, source)
    grammar = Recovery(scanner, legacy=legacy, lenient=lenient)
    module = failure = None
    try:
        grammar.read()
        module = grammar.assemble() if grammar.count else None
    except ParseError as error:
        failure = error
    faults = sorted(grammar.faults, key=lambda each: each.position)
    losses = [each for each in faults if each.loss is not Loss.NOTHING]
    is_mistaken = grammar.is_whole and bool(losses)
    if lenient and module and not is_mistaken:
        summary = "\n  ".join(_summary(grammar, module, faults))
        return module, {summary: None} | grammar.warnings if summary else grammar.warnings
    errors = _located(scanner.source, losses if lenient else faults)
    if lenient or refusal is None:
        errors = [refusal if refusal and e.line == refusal.line else e for e in errors]
        if failure and not is_mistaken:
            raise failure
        raise _joined(errors) if errors else _nothing(scanner, refusal)
    start = scanner.source.locate(grammar.first) if grammar.first is not None else None
    is_in_prose = bool(grammar.prose) and (grammar.first or 0) > grammar.prose[0]
    if not grammar.count:
        raise errors[0] if errors and is_in_prose else _nothing(scanner, refusal)
    # Where the strict grammar got as far as a computation, it stopped at the real cause.
    is_inside = start and not grammar.has_quotes and (refusal.line or 0) > start["line"]
    if is_in_prose and start and not (grammar.is_whole or is_inside):
        what = counted(grammar.count, "instruction")
        message = f"this is not a module, but text that quotes {what}; {_FLAG} reads an excerpt"
        raise ParseError(message, **start)
    if module and not is_mistaken and "--lenient" not in refusal.message:
        does = "skips this" if grammar.is_whole else "reads an excerpt as far as it goes"
        refusal.message += f"; {_FLAG} {does}"
        refusal.args = (refusal.message,)
    # What an excerpt lacks is no mistake. And recovery knows less than the strict grammar does,
    # so where it stumbles over text that passed, its findings are not to be trusted.
    listed = [each for each in faults if grammar.is_whole or each.loss is not Loss.NAME]
    line = refusal.line or 0
    later = [each for each in _located(scanner.source, listed) if each.line != line]
    passed = (scanner.source.locate(e.position)["line"] for e in listed[:1] if e.loss is Loss.TEXT)
    raise _joined([refusal, *(later if all(each >= line for each in passed) else [])])


def _nothing(scanner: Scanner, refusal: ParseError | None) -> ParseError:
    """The strict grammar's words are of use only where the text sets out as HLO."""
    if refusal and (starts_as_hlo(scanner.text) or not scanner.text.strip()):
        return refusal
    place = (refusal.line, refusal.column, refusal.source_line) if refusal else (None,) * 3
    message = "this text holds no HLO: no module, computation or whole instruction is in it"
    return ParseError(
        message, file=scanner.source.file, line=place[0], column=place[1], source_line=place[2]
    )


def _located(source: SourceText, faults: Sequence[Fault]) -> list[ParseError]:
    """The first on each line, since the others there tend to follow from it."""
    faults = faults[:_MOST_ERRORS]
    errors: dict[object, ParseError] = {}
    for fault, place in zip(faults, source.locate_each(each.position for each in faults)):
        errors.setdefault(place["line"], ParseError(fault.message, **place))
    return list(errors.values())


def _joined(errors: Sequence[ParseError]) -> ParseError:
    first, *first.others = errors
    return first


def _summary(grammar: Recovery, module: Module, faults: Sequence[Fault]) -> Iterator[str]:
    assembly = grammar.assembly
    skipped = _located(module.source, [each for each in faults if each.loss is not Loss.NAME])
    if not (faults or grammar.prose):
        return
    around = ", and skipped the other text" if grammar.prose else ""
    part = f"an excerpt of {counted(grammar.count, 'instruction')}"
    yield f"read {'the module' if grammar.is_whole else part}{around}"
    for each in skipped[:_MOST_PLACES]:
        yield f"skipped on line {each.line}: {shorten(each.message, 100)}"
    if len(skipped) > _MOST_PLACES:
        yield f"skipped in more places, up to line {_last_line(module.source, faults)}"
    gaps = [each.name for each in assembly.operands if is_gap(each)]
    made = [each.name for each in assembly.operands if not is_gap(each)]
    for label, names in (
        ("not in the text, so made parameters", made),
        ("missing operands", gaps),
        ("missing computations", [each.name for each in assembly.callees]),
    ):
        if names:
            more = len(names) - _MOST_NAMES
            listed = ", ".join(shorten(each, 40) for each in names[:_MOST_NAMES])
            yield f"{label}: {listed} and {more} more" if more > 0 else f"{label}: {listed}"
    entry = module.entry
    if grammar.has_header and not grammar.has_entry_mark:
        yield f"the ENTRY is missing, so '{shorten(entry.name, 40)}' stands for it"
    for cut in list(assembly.unfinished)[-_MOST_PLACES:]:
        name, root = shorten(cut.name, 40), shorten(cut.root.name, 40)
        yield f"the ROOT of '{name}' is missing, so '{root}' stands for it"


def _last_line(source: SourceText, faults: Sequence[Fault]) -> int:
    last = max(each.position for each in faults if each.loss is not Loss.NAME)
    return int(source.locate(last)["line"])
