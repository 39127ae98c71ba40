"""Replaces each initializer in MLIR text by an import, and leaves the rest byte for byte."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from hlokit.errors import HloError
from hlokit.tables.fields import STRING
from hlokit.tables.flow import IMPORT_OPS, FileName, Value
from hlokit.tables.mlir.attributes import dense, dictionaries
from hlokit.tables.mlir.program import CONSTANT_OPS, OLD_STRING, Program, signature
from hlokit.tables.mlir.scanner import Op, Token, scan, split
from hlokit.tables.plan import Inlining, plan
from hlokit.tables.vocabulary import Layout

_LAYOUT_ATTRIBUTES = {field.name for field in dataclasses.fields(Layout)}
_LINE_END = re.compile(r"[ \t]*\r?\n")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def inline_mlir(
    text: str,
    *,
    saved_model_dir: str | os.PathLike[str] | None = None,
    file: str | None = None,
    on_vocabulary: Callable[[Path], object] = lambda path: None,
) -> str:
    """Rewrites MLIR text so that tables are filled from constants instead of from files.

    A file name is taken from the current folder, as at run time, or with `saved_model_dir` by
    its base name from that model's `assets`. `file` is what messages call the text, and
    `on_vocabulary` gets the path of each file that is inlined.
    """

    def locate(name: FileName) -> Path:
        if saved_model_dir is not None:
            # The model may have been made on Windows, whose paths take either separator.
            return Path(saved_model_dir, "assets", PureWindowsPath(name.name).name)
        if name.is_asset and not os.path.exists(name.name):
            raise HloError(
                f"there is no vocabulary file '{name.name}' here; "
                "it is an asset, so name its model's folder with --saved-model-dir"
            )
        return Path(name.name)

    program = Program(scan(text, file))
    inlinings = plan(program.flow, program.initializers, locate)
    for inlining in inlinings:
        on_vocabulary(inlining.path)
    if not inlinings:
        return text
    names = _fresh_names(text)
    edits = [_replacement(program, inlining, next(names)) for inlining in inlinings]
    edits += (_removal(text, op) for op in _dead_ops(program, inlinings))
    return apply_edits(text, edits)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for edit in sorted(edits):
        pieces += (text[done : edit.start], edit.text)
        done = edit.end
    return "".join([*pieces, text[done:]])


def _fresh_names(text: str) -> Iterator[str]:
    """Prefixes that no value in `text` has."""
    taken = set(re.findall(r"%vocab\d*_", text))
    prefixes = (f"%vocab{number or ''}_" for number in itertools.count())
    return (prefix for prefix in prefixes if prefix not in taken)


def _replacement(program: Program, inlining: Inlining[Op], prefix: str) -> Edit:
    """Two constants and the import, in the spelling and at the location of the op."""
    text, op, vocabulary = program.source.text, inlining.initializer.op, inlining.vocabulary
    start, end = op.tokens[0].start, op.tokens[-1].end
    location = f" {_spelled(text, op.tokens[-2:])}" if op.tokens[-2].text == "loc" else ""
    table_type, name_type = (_spelled(text, tokens) for tokens in split(signature(op)))
    producer = inlining.initializer.file_name.owner

    lines, types = [], [table_type]
    for name, elements, field_type in (
        (f"{prefix}keys", vocabulary.keys, vocabulary.key_type),
        (f"{prefix}values", vocabulary.values, vocabulary.value_type),
    ):
        is_old = field_type is STRING and OLD_STRING in name_type
        types.append(f"tensor<{len(elements)}x{OLD_STRING if is_old else field_type.mlir}>")
        value = f"{dense(elements, field_type)} : {types[-1]}"
        if isinstance(producer, Op) and producer.name in CONSTANT_OPS and not producer.is_generic:
            constant = f"{producer.name} {value}"
        else:
            has_properties = op.rest[1].kind == "<"
            braces = f"<{{value = {value}}}>" if has_properties else f"{{value = {value}}}"
            constant = f'"tf.Const"() {braces} : () -> {types[-1]}'
        if op.is_wrapped:
            anchor = _anchor(program, inlining)
            waits = f"({_control_result(anchor)})" if anchor else ""
            name, constant = (
                f"{name}, {name}_control",
                f"tf_executor.island{waits} wraps {constant}",
            )
        lines.append(f"{name} = {constant}{location}")

    kept = [
        _spelled(text, entry)
        for braces in dictionaries(op)
        for entry in split(braces.items)
        if entry[0].text.strip('"') not in _LAYOUT_ATTRIBUTES
    ]
    lines.append(
        f'{text[start : op.tokens[op.head].start]}"tf.{IMPORT_OPS[op.name.removeprefix("tf.")]}"'
        f"({op.rest[0].items[0].text}, {prefix}keys, {prefix}values)"
        + (f" {{{', '.join(kept)}}}" if kept else "")
        + f" : ({', '.join(types)}) -> (){location}"
    )
    before = text[text.rfind("\n", 0, start) + 1 : start]
    indent = before[: len(before) - len(before.lstrip(" \t"))]
    newline = "\r\n" if text.endswith("\r\n", 0, text.find("\n", end) + 1) else "\n"
    return Edit(start, end, (newline + indent).join(lines))


def _anchor(program: Program, inlining: Inlining[Op]) -> Op | None:
    """The island that gives the file name, if the op waited for anything through it."""
    producer = inlining.initializer.file_name.owner
    if not (
        isinstance(producer, Op) and producer.is_wrapped and inlining.initializer.op.is_wrapped
    ):
        return None
    return producer if program.operands(producer) or program.control_operands(producer) else None


def _control_result(island: Op) -> str:
    name, count = island.results[-1]
    return f"{name}#{count - 1}" if count > 1 else name


def _dead_ops(program: Program, inlinings: list[Inlining[Op]]) -> Iterator[Op]:
    """The constants, and copies of them, that only the initializers used."""
    uses = Counter(
        value.owner
        for op in program.source.ops
        for value in (*program.control_operands(op), *program.operands(op))
    )
    released: list[Value] = [
        inlining.initializer.file_name for inlining in inlinings if not _anchor(program, inlining)
    ]
    while released:
        op = released.pop().owner
        uses[op] -= 1
        if not uses[op] and isinstance(op, Op) and op.name in (*CONSTANT_OPS, "tf.Identity"):
            yield op
            released += program.operands(op)


def _removal(text: str, op: Op) -> Edit:
    """Takes out the op, and its line if it has one to itself."""
    start, end = op.tokens[0].start, op.tokens[-1].end
    line_start = text.rfind("\n", 0, start) + 1
    if not text[line_start:start].strip() and (line_end := _LINE_END.match(text, end)):
        return Edit(line_start, line_end.end(), "")
    return Edit(start, end, "")


def _spelled(text: str, tokens: list[Token]) -> str:
    return text[tokens[0].start : tokens[-1].end]
