"""The one reader of `op_name`: which part of the user's model an instruction belongs to.

JAX writes `jit(step)/transpose(jvp(Model))/Block_0/jit(relu)/select_n`. The scope is the names that
the user gave, `Model/Block_0`. The rest tells how JAX got there.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from hlokit.ir.instruction import Instruction

RECOMPUTED = "rematted_computation"  # in the name of what a backward pass computes again
_LONGEST_NAME = 4096  # or a long chain of calls would take the square of its length
_FUNCTION = re.compile(r"\b(?:p?jit|xla_call|pmap|xla_pmap)\((?:[^()]|\([^()]*\))*\)")
_TRANSFORM = re.compile(r"(?:(?:jvp|transpose|vmap|remat|linearize|custom_[a-z_]+)\()+")
_STRUCTURE = re.compile(
    r"while|cond|branch_\d+_fun|scan|checkpoint|remat2?|rematted_computation|pjit"
    r"|(?:closed|core|custom_jvp|custom_vjp)_call(?:_jaxpr)?|custom_lin|shard_map|shmap_body"
)
_PLAIN_NAME = re.compile(r'(?:op_type="[^"\\]*" )?op_name="([^"\\]*)"')
# As in an old JAX's `reduce_sum[axes=(0,)]`, and the `outer/(a/dot:b/dot)` of combined collectives.
_AFTER_SCOPES = re.compile(r"\[ ?\w+=.*|(?<=/)\(.*:.*\)$", re.S)


class Scope(NamedTuple):
    """`names` are outermost first, and `str()` joins them with slashes."""

    names: tuple[str, ...] = ()
    backward: bool = False  # it is in a backward pass, or is recomputed for one
    differentiated: bool = False  # it is in either pass of a derivative

    def __str__(self) -> str:
        return "/".join(self.names)

    @property
    def direction(self) -> str | None:
        """`forward` or `backward`, or None outside any derivative, as in an optimizer's update."""
        return "backward" if self.backward else "forward" if self.differentiated else None


def op_name(instruction: Instruction) -> str:
    """As it is written, or "" if there is none."""
    metadata = instruction.metadata
    if not metadata or "op_name" not in metadata:
        return ""
    plain = _PLAIN_NAME.match(metadata)  # which is much quicker than reading every field
    return plain[1] if plain else str(metadata.fields.get("op_name", ""))


def join_names(outer: str, name: str) -> str:
    """Puts a callee's name under its call's, unless it is whole already.

    Before optimization, JAX writes names relative to the call. In optimized modules and those of
    older JAXes, a name is whole: it starts at `jit(f)`.
    """
    top = outer.partition("/")[0]
    is_whole = f"{name}/".startswith(f"{top}/" if top.endswith(")") else f"{outer}/")
    return name if is_whole or len(outer) > _LONGEST_NAME else f"{outer}/{name}".rstrip("/")


@functools.lru_cache(maxsize=1 << 14)
def read_scope(name: str) -> Scope:
    """The scope of a whole `op_name`. XLA joins merged names with `;`, and the first counts."""
    name = _AFTER_SCOPES.sub("", name.partition(";")[0])
    *parts, last = _FUNCTION.sub("", name).split("/")
    if last.endswith(")"):  # it is no primitive
        parts.append(last)
    names: list[str] = []
    transforms: set[str] = set()
    unclosed = restart = 0
    previous = ""
    for part in parts:
        if wrappers := _TRANSFORM.match(part):
            transforms.update(wrappers[0].split("("))
            unclosed += wrappers[0].count("(")
            part, restart = part[wrappers.end() :], len(names)
        while unclosed and part.endswith(")") and part.count(")") > part.count("("):
            part, unclosed = part[:-1], unclosed - 1
        # A checkpoint's backward pass repeats the scopes that stand around the checkpoint.
        again = names[restart:]
        if part == "checkpoint" and again and names[:restart][-len(again) :] == again:
            del names[restart:]
        if part and not _STRUCTURE.fullmatch(part) and (previous, part) != ("while", "body"):
            names.append(part)
        previous = part
    backward = "transpose" in transforms
    return Scope(tuple(names), backward, backward or "jvp" in transforms)


class OuterNames(NamedTuple):
    """What a chain of callers adds to the names in a computation."""

    outer: str = ""  # names are relative to this
    unnamed: str = ""  # the name of an instruction that has none

    def name_of(self, instruction: Instruction) -> str:
        own = "" if instruction.opcode == "parameter" else op_name(instruction)  # an argument's
        if not own:
            return self.unnamed
        return join_names(self.outer, own) if self.outer else own

    def inside(self, caller: Instruction) -> OuterNames:
        name = self.name_of(caller)
        if caller.opcode == "fusion":  # its name is that of one of its instructions
            return OuterNames(self.outer, name)
        return OuterNames(name if name.endswith(")") else name.rpartition("/")[0], name)
