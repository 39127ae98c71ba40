"""The tokenizer: a cursor that reads whichever token the grammar asks for next.

HLO's tokens overlap (`2x3`, `0_1`, `b01f_01io->b01f`, raw JSON), so the reader says what it wants.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from hlokit.errors import ParseError, shorten, suggestion
from hlokit.ir.shape import MAX_NESTING
from hlokit.ir.source import SourceText
from hlokit.ir.strings import STRING, unquote

Item = TypeVar("Item")

WORD = r"[A-Za-z_][A-Za-z0-9_.-]*+"
COMMENT = r"//[^\n\r]*+|/\*(?s:.*?)\*/"
SPACE = rf"\s*+(?:(?>{COMMENT})\s*+)*+"  # Unicode's, so also the spaces of web pages
INT64_MAX = 2**63 - 1
_MOST_ZEROS = 1 << 30

_skip = re.compile(SPACE).match
_WORD = re.compile(WORD)
_NAME = re.compile(rf"%?({WORD})")
_KEY = re.compile(rf"({WORD})\s*=")
_INTEGER = re.compile(r"-?[0-9]++(?![.eE][0-9+-])")
_INTEGERS = re.compile(r"\{([0-9]{1,18}(?:, ?[0-9]{1,18})*+)\}")
_STRING = re.compile(STRING + "|" + STRING.replace('"', "'"))
_BRACKET = re.compile(rf'{STRING}|[][(){{}}"]')
_FOUND = re.compile(r"%?[\w.-]+|\S")


class Scanner:
    """`at` is always the start of a token: space and comments are skipped after each."""

    __slots__ = ("at", "depth", "source", "text", "unwritten")

    def __init__(self, text: str, source: SourceText | None = None) -> None:
        self.text = text
        self.source = source or SourceText(None, text)
        self.depth = self.unwritten = 0
        self.move(0)

    def move(self, position: int) -> None:
        self.at: int = _skip(self.text, position).end()  # type: ignore[union-attr]

    @property
    def done(self) -> bool:
        return self.at == len(self.text)

    def sees(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.at)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at)

    def eat(self, token: str) -> bool:
        if found := self.text.startswith(token, self.at):
            self.move(self.at + len(token))
        return found

    def eat_word(self, word: str) -> bool:
        return self.sees(word) and self.peek(_WORD)[0] == word and self.eat(word)  # type: ignore[index]

    def expect(self, token: str, purpose: str = "") -> None:
        if not self.eat(token):
            raise self.expected(f"'{token}' {purpose}".rstrip())

    def maybe(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.move(match.end())
        return match

    def take(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if not (match := pattern.match(self.text, self.at)):
            raise self.expected(what)
        self.move(match.end())
        return match

    def word(self, what: str) -> str:
        return self.take(_WORD, what)[0]

    def name(self, what: str = "a name") -> str:
        return self.take(_NAME, what)[1]

    def key(self) -> str:
        """The `name=` that starts an attribute."""
        return self.take(_KEY, "an attribute, as name=value")[1]

    def choice(self, choices: Collection[str], what: str) -> str:
        start = self.at
        word = self.word(what)
        if word in choices:
            return word
        for choice in choices:
            if choice.lower() == word.lower():
                return choice
        hint = suggestion(word, choices) or f"; expected one of {', '.join(choices)}"
        raise self.error(f"'{shorten(word)}' is not {what}{hint}", start)

    def boolean(self) -> bool:
        return self.choice(("true", "false"), "a boolean") == "true"

    def integer(self) -> int:
        match = self.take(_INTEGER, "an integer")
        return self.int64(match[0], match.start())

    def int64(self, digits: str, position: int) -> int:
        if len(digits) > 40 or not -INT64_MAX - 1 <= (value := int(digits)) <= INT64_MAX:
            raise self.error(f"{shorten(digits, 40)} does not fit in a 64-bit integer", position)
        return value

    def integers(self, brackets: str = "{}") -> tuple[int, ...]:
        if brackets == "{}" and (match := self.maybe(_INTEGERS)):
            return tuple(map(int, match[1].split(",")))
        return self.listed(Scanner.integer, brackets)

    def quoted(self) -> str:
        """A string as it is written. Like XLA's, it may run over lines."""
        if match := self.maybe(_STRING):
            return match[0]
        if self.sees(('"', "'")):
            raise self.error("this string is never closed")
        raise self.expected("a quoted string")

    def string(self) -> str:
        return unquote(self.quoted())

    def bracketed(self) -> str:
        """All from an opening bracket to its partner, as it is written."""
        start, depth = self.at, 0
        opening = self.text[start : start + 1]
        if not (closing := {"{": "}", "(": ")", "[": "]"}.get(opening)):
            raise self.expected("'{'")
        for match in _BRACKET.finditer(self.text, start):
            if (token := match[0]) == '"':
                raise self.error("this string is never closed", match.start())
            depth += (token == opening) - (token == closing)
            if not depth:
                self.move(match.end())
                return self.text[start : match.end()]
        raise self.error(f"this '{opening}' is never closed")

    def listed(self, item: Callable[[Scanner], Item], brackets: str = "{}") -> tuple[Item, ...]:
        """Items between brackets, with commas between them."""
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        items = []
        while not self.eat(closing):
            items.append(item(self))
            if not self.eat(",") and not self.sees(closing):
                raise self.expected(f"',' or '{closing}'")
        return tuple(items)

    def descend(self, what: str, cost: int = 1) -> None:
        """Counts a level of nesting, which the caller takes off `depth` when it is done."""
        self.depth += cost
        if self.depth > MAX_NESTING:
            raise self.error(f"{what} are nested too deeply: the limit is {MAX_NESTING // cost}")

    def zeros(self, count: int) -> bytearray:
        """Room for data that the text implies and does not write, of which there is a limit."""
        self.unwritten += count
        if self.unwritten > _MOST_ZEROS:
            raise self.error("the elements that constants leave unwritten pass the limit of 1 GiB")
        return bytearray(count)

    def error(self, message: str, position: int | None = None) -> ParseError:
        return ParseError(message, **self.source.locate(self.at if position is None else position))

    def expected(self, what: str) -> ParseError:
        if self.sees("/*"):
            return self.error("this comment is never closed")
        if self.done:
            return self.error(f"expected {what}, but the text ends", len(self.text.rstrip()))
        found = match[0] if (match := self.peek(_FOUND)) else self.text[self.at]
        return self.error(f"expected {what}, found {shorten(found, 40)!r}")
