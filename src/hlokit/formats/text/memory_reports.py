"""XLA's out-of-memory reports, as a module of the arrays that they list.

A TPU's report quotes instructions, which are read as any excerpt is. This file adds the rest: a
GPU's buffers, and the scratch memory of a kernel, which is no result of the instruction beside it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hlokit.errors import ParseError
from hlokit.formats.text.metadata_reader import read_metadata
from hlokit.formats.text.open_assembly import gap
from hlokit.formats.text.pasted import blank
from hlokit.formats.text.scanner import WORD, Scanner
from hlokit.formats.text.shape_reader import read_shape
from hlokit.ir.computation import Computation
from hlokit.ir.element_type import ElementType
from hlokit.ir.instruction import Instruction
from hlokit.ir.metadata import Metadata
from hlokit.ir.module import Module
from hlokit.ir.names import Names
from hlokit.ir.shape import OMITTED, Layout, Shape
from hlokit.ir.source import Shortage, SourceText
from hlokit.ops import OPS

_SPACES = {"hbm": 0, "vmem": 1}
_SIZE = r"\d{1,20}(?:\.\d{1,9})?(?:[KMGT](?:iB)?|B)(?!\w)"
_GAP = r"[^\S\n]*+"
# Any line may start with a log's prefix.
_START = re.compile(
    r"Largest program allocations in (?P<space>\w+)|Peak buffers:"
    rf"|(?:\bBuffer (?P<buffer>\d+):{_GAP}\n[^\n]{{0,300}}?|(?<!\d)(?P<number>\d++)\. +)"
    rf"Size:{_GAP}(?P<size>{_SIZE})"
)
_END = re.compile("={8}")
_FIELD = re.compile(
    rf"(?<!\w)(Operator|Shape|Entry Parameter Subshape|XLA [lL]abel|Allocation type):{_GAP}(.*)"
)
_QUOTE = re.compile(rf"(?:ROOT )?%?({WORD}) = ")
_USED = re.compile(rf"Used (?P<needed>{_SIZE}) of (?P<limit>{_SIZE}) (?P<space>hbm|vmem)")
_ON_STACK = re.compile(
    rf"Scoped allocation with size (?P<needed>{_SIZE}) and limit (?P<limit>{_SIZE}) "
    r"exceeded scoped (?P<space>vmem)"
)
_TOTAL = re.compile(rf"total allocation: +({_SIZE})")


class _Entry(NamedTuple):
    span: range
    space: int
    size: int
    fields: dict[str, str]

    @property
    def quoted_name(self) -> str | None:
        quote = _QUOTE.match(self.fields.get("xla label", ""))
        return quote[1] if quote else None

    @property
    def is_result(self) -> bool:
        """Whether the instruction that it quotes accounts for it."""
        is_scoped = self.fields.get("allocation type", "").startswith("scoped")
        return bool(self.quoted_name) and not (is_scoped or self.space)

    @property
    def stated_shape(self) -> Shape | None:
        text = self.fields.get("shape") or self.fields.get("entry parameter subshape", "")
        try:
            shape = read_shape(Scanner(text))
        except ParseError:
            return None
        return shape if shape.is_array else None


class MemoryReport(NamedTuple):
    entries: list[_Entry]
    unread: list[range]  # repeats, and what is in a memory that no layout can name
    shortage: Shortage

    @staticmethod
    def find(text: str) -> MemoryReport | None:
        stated = _USED.search(text) or _ON_STACK.search(text)
        space = _SPACES[stated["space"]] if stated else 0
        entries: dict[object, _Entry] = {}
        unread = []
        for key, entry in _entries(text, space):
            if entry.space < 0 or entries.setdefault(key, entry) is not entry:
                unread.append(entry.span)
        if stated:
            shortage = Shortage(space, _bytes(stated["needed"]), _bytes(stated["limit"]))
            if stated.re is _ON_STACK and not entries:
                entries[0] = _on_stack(text, stated)
        else:
            total = _TOTAL.search(text)
            space = next((each.space for each in entries.values()), 0)
            shortage = Shortage(space, _bytes(total[1]) if total else None, None)
        return MemoryReport(list(entries.values()), unread, shortage) if entries else None

    def quotes_in(self, text: str) -> str | None:
        """The text without the entries that are not results, unless that is all of them."""
        others = [each.span for each in self.entries if not each.is_result]
        if len(others) == len(self.entries):
            return None
        pieces, at = [], 0
        for span in sorted([*others, *self.unread], key=lambda each: each.start):
            pieces += [text[at : span.start], blank(text[span.start : span.stop])]
            at = span.stop
        return "".join([*pieces, text[at:]])

    def module(self, quoted: Module | None, source: SourceText) -> Module:
        """`quoted` is what was read from `quotes_in`. All the arrays are alive at its end."""
        module = quoted or Module("excerpt", [Computation("excerpt")])
        entry, names = module.entry, Names(each.name for each in module.instructions())
        results = [entry.root] if quoted else []
        held = Counter((e.name, leaf.plain) for e in entry for _, leaf in e.shape.leaves())
        named = {each.name for each in entry}
        for each in self.entries:
            shape = each.stated_shape
            key = each.quoted_name or "", shape.plain if shape else OMITTED
            held[key] -= 1
            if not (each.is_result and (held[key] >= 0 if shape else key[0] in named)):
                array = entry.add(_array(each, names, len(entry.parameters)))
                if array.opcode != "parameter":
                    results.append(array)
        if len(results) > 1 or not quoted:
            shapes = [each.shape for each in results]
            shape = OMITTED if OMITTED in shapes else Shape.tuple_of(shapes)
            root = Instruction(names.claim("results"), OPS["tuple"], shape, tuple(results))
            entry.set_root(entry.add(root), check_shape=False)
        module.source = source._replace(is_excerpt=True, shortage=self.shortage)
        return module


def _entries(text: str, space: int) -> Iterator[tuple[object, _Entry]]:
    """Each with its place in the report, which a log may hold once for each worker."""
    starts = list(_START.finditer(text))
    for start, limit in zip(starts, [*(each.start() for each in starts[1:]), len(text)]):
        if not start["size"]:
            space = _SPACES.get(start["space"] or "hbm", -1)
            continue
        end = _END.search(text, start.end(), limit)
        span = range(start.start(), end.end() if end else limit)
        found = reversed(_FIELD.findall(text, span.start, span.stop))
        if fields := {name.lower(): value.strip() for name, value in found}:
            key = space, start["buffer"] or start["number"], start["size"]
            yield key, _Entry(span, space, _bytes(start["size"]), fields)


def _on_stack(text: str, stated: re.Match[str]) -> _Entry:
    """A kernel whose stack is too large gets one sentence, and no list."""
    start = text.rfind("\n", 0, stated.start()) + 1
    label = text[start : stated.start()].partition("allocating on stack for ")[2]
    fields = {"xla label": label, "allocation type": "scoped"}
    if metadata := re.search(r"metadata=\{(op_.*?)\}", label):
        fields["operator"] = metadata[1]
    return _Entry(range(start, stated.end()), _SPACES["vmem"], _bytes(stated["needed"]), fields)


def _array(entry: _Entry, names: Names, parameters: int) -> Instruction:
    shape = entry.stated_shape or Shape.array(ElementType.U8, [entry.size])
    if entry.space:
        layout = shape.layout or Layout(tuple(reversed(range(shape.rank))))
        tiles = layout.tiles or ((1,),)  # only a TPU has tiles, or this memory
        shape = shape.with_layout(layout._replace(tiles=tiles, memory_space=entry.space))
    label = re.match(WORD, entry.fields.get("xla label", ""))
    if "entry parameter subshape" in entry.fields:
        name, number = names.claim("argument"), {"number": parameters}
        made = Instruction(name, OPS["parameter"], shape, (), number, None, entry.span.start)
    else:
        name = entry.quoted_name or (label[0] if label else "buffer")
        made = gap(names.claim(name), shape, entry.span.start)
    made.metadata = _metadata(entry.fields.get("operator", ""))
    return made


def _metadata(text: str) -> Metadata | None:
    try:
        fields = read_metadata(Scanner(f"{{{text}}}"), lenient=True).fields
    except ParseError:
        return None
    fields.pop("stack_frame_id", None)  # the report lacks the table that it points into
    return Metadata.from_fields(fields) or None


def _bytes(size: str) -> int:
    number = size.rstrip("KMGTiB")
    return round(float(number) * (1 << 10 * "BKMGT".index(size[len(number)])))
