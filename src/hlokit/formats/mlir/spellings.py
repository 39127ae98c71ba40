"""Text that jaxlib's parser refuses or misreads, in a spelling that it knows. Lines stay put."""

from __future__ import annotations

import math
import re

_VALUE = rb"%[\w#.$-]+"
_TYPE = rb"tensor<(?:[^<>]|<[^<>]*>)*+>"
_PACKED = re.compile(rb'dense<"0x([0-9A-Fa-f]++)">(?=\s*:\s*tensor<((?:\d+x)*)i1>)')
_OPAQUE = re.compile(rb'opaque<"(?:elided_large_const|_)", "0xDEADBEEF">')
_CHECK = re.compile(
    rb"\bcheck\.(?P<name>expect_(?:eq|almost_eq|close))(?:_const)?\s+"
    rb"(?P<actual>%b),\s*(?:(?P<expected>%b)|(?P<literal>dense<[^>]*>))[^:\n]*\s*"
    rb":\s*(?P<type>%b)(?:,\s*%b)?(?:, tolerance = \S+| \{[^{}]*\})?"
    % (_VALUE, _VALUE, _TYPE, _TYPE)
)
_GENERIC_CHECK = re.compile(
    rb'"check\.(?P<name>expect_(?:eq|almost_eq|close))(?:_const)?"'
    rb"\((?P<actual>%b)(?:, (?P<expected>%b)\)|\)[^\n]*?value = (?P<literal>dense<[^>]*>))"
    rb"[^\n]*? : \((?P<type>%b)[^\n]*?\) -> \(\)" % (_VALUE, _VALUE, _TYPE)
)
_BOUND = re.compile(rb"\b(tolerance|m(?:in|ax)_ulp_difference) = ([\d.eE+-]+)")
# The ops of the `check` dialect are stricter by default than the custom calls of the same names.
_DEFAULT_BOUNDS = {
    b"expect_almost_eq": {b"tolerance": b"1.0e-4"},
    b"expect_close": {b"max_ulp_difference": b"1"},
}


def respelled(text: bytes) -> bytes:
    text = _PACKED.sub(_unpacked, text)
    text = _OPAQUE.sub(b"dense_resource<__elided__>", text)
    return _CHECK.sub(_as_custom_call, _GENERIC_CHECK.sub(_as_custom_call, text))


def _unpacked(constant: re.Match[bytes]) -> bytes:
    """Older MLIR gives an `i1` one bit, the low bit first. Today it has a byte."""
    count = math.prod(map(int, constant[2].split(b"x")[:-1]))
    if len(constant[1]) != 2 * ((count + 7) // 8) or not count:
        return constant[0]
    bits = f"{int.from_bytes(bytes.fromhex(constant[1].decode()), 'little'):0{count}b}"
    return b'dense<"0x0%b">' % "0".join(bits[::-1][:count]).encode()


def _as_custom_call(check: re.Match[bytes]) -> bytes:
    """jaxlib lacks the dialect in which StableHLO's own tests state their results."""
    expected, made = check["expected"], b""
    if expected is None:
        expected = b"%%expected.%d" % check.start()
        made = b"%b = stablehlo.constant %b : %b " % (expected, check["literal"], check["type"])
    bounds = _DEFAULT_BOUNDS.get(check["name"], {}) | dict(_BOUND.findall(check[0]))
    config = b", ".join(b"%b = %b" % each for each in bounds.items())
    call = (
        b"stablehlo.custom_call @check.%b(%b, %b) " % (check["name"], check["actual"], expected)
        + b"{has_side_effect = true, api_version = 4 : i32, backend_config = {%b}} " % config
        + b": (%b, %b) -> ()" % (check["type"], check["type"])
    )
    return made + call + b"\n" * (check[0].count(b"\n") - made.count(b"\n"))
