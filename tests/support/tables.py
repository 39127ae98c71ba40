"""The vocabulary inliner's cases, and MLIR made to order."""

import json
import re
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "data" / "tables"
CASES = json.loads((DATA / "expected.json").read_text())

NAME = "tensor<!tf_type.string>"
HANDLE = "tensor<!tf_type.resource>"
_ELEMENT = r'"(?:[^"\\]|\\.)*"|-?\d+'


def table_op(key_type="!tf_type.string", value_type="i64", name="words"):
    attributes = f'key_dtype = {key_type}, shared_name = "{name}", value_dtype = {value_type}'
    return f'"tf.HashTableV2"() <{{{attributes}}}> : () -> {HANDLE}'


def fill_op(table="%table", path="%path", **layout):
    layout = {"key_index": -2, "value_index": -1} | layout
    attributes = ", ".join(f"{name} = {value}" for name, value in layout.items())
    op = f'"tf.InitializeTableFromTextFileV2"({table}, {path})'
    return f"{op} <{{{attributes}}}> : ({HANDLE}, {NAME}) -> ()"


def initializer(key_type="!tf_type.string", value_type="i64", file="words.txt", **layout):
    return f"""func.func @init() {{
  %path = arith.constant dense<"{file}"> : {NAME}
  %table = {table_op(key_type, value_type)}
  {fill_op(**layout)}
  return
}}
"""


def imported(text):
    """The keys and values of each import in `text`, read without the scanner under test."""

    def element(token):
        if not token.startswith('"'):
            return int(token)
        escaped = re.sub(
            r"\\([0-9A-F]{2}|\\)", lambda m: "\\x5c" if m[1] == "\\" else f"\\x{m[1]}", token[1:-1]
        )
        return (
            escaped.encode()
            .decode("unicode_escape")
            .encode("latin-1")
            .decode(errors="surrogateescape")
        )

    def constant(name):
        listed = re.search(rf"{name}\b.*?dense<\[((?:{_ELEMENT}|, )*)\]>", text)[1]
        return [element(token) for token in re.findall(_ELEMENT, listed)]

    operands = re.findall(r'"tf.LookupTableImportV2"\([^,]+, (%\w+), (%\w+)\)', text)
    return [(constant(keys), constant(values)) for keys, values in operands]
