import pytest

import hlokit


def bitcast(source, target):
    return f"ENTRY e {{ x = {source} parameter(0)  ROOT b = {target} bitcast(x) }}"


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("f32[2,3,4]{0,2,1}", "f32[4,2,3]{1,0,2}"),
        ("f32[3,3]{0,1}", "f32[3,3]{1,0}"),
        ("f32[1,3]{0,1}", "f32[1,3]{1,0}"),
        ("f32[2,3]{0,1}", "s32[6]"),
        ("s32[2,3]{0,1}", "u8[4,6]{0,1}"),
        ("u8[4,6]{0,1}", "s32[2,3]{0,1}"),
    ],
)
def test_the_values_stay(hlo, source, target):
    module = hlo.run_and_filecheck(
        bitcast(source, target), "bitcast-expander", "CHECK-NOT: bitcast("
    )
    hlo.run_and_compare(module, bitcast(source, target), rtol=0, atol=0)


def test_a_bitcast_into_padding_is_refused(hlo):
    with pytest.raises(hlokit.EditError, match="differ in size"):
        hlo.run_pass("bitcast-expander", hlo.parse_and_verify_module(bitcast("f32[3]", "f32[4]")))
