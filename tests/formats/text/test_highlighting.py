import importlib
import tomllib
from pathlib import Path

from pygments.token import Keyword, Name, Number, String, Text

from hlokit.formats.text.highlighting import HloLexer

ROOT = Path(__file__).parents[3]


def test_the_parts_of_an_instruction_are_told_apart():
    line = 'ROOT y = f32[2] pad(%x), padding=0_1, metadata={op_name="add("}'
    kinds = {text: kind for kind, text in HloLexer().get_tokens(line)}
    assert [kinds[text] for text in ("ROOT", "y", "f32", "pad", "padding", "0_1", '"add("')] == [
        *(Keyword, Name.Variable, Keyword.Type, Name.Function, Name.Attribute, Number, String)
    ]


def test_all_of_a_dump_is_recognised():
    text = (ROOT / "tests" / "data" / "text" / "attributes.hlo").read_text()
    tokens = list(HloLexer(stripnl=False).get_tokens(text))
    assert "".join(part for _, part in tokens) == text
    assert [part for kind, part in tokens if kind is Text] == []


def test_the_entry_point_names_the_lexer():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    module, _, name = project["entry-points"]["pygments.lexers"]["hlo"].partition(":")
    assert getattr(importlib.import_module(module), name) is HloLexer
