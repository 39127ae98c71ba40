import numpy as np
import pytest

import hlokit
from hlokit.formats.stablehlo import from_stablehlo, to_stablehlo

pytest.importorskip("jaxlib")

TEXT = b"""module @jit_f {
  func.func public @main(%x: tensor<2xf32>) -> tensor<2xf32> {
    %c = stablehlo.constant dense<[0.1, -0.0]> : tensor<2xf32>
    %0 = stablehlo.multiply %x, %c : tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}
"""
PRODUCT = np.float32([0.2, -0.0]).tobytes()


def test_text_is_told_by_its_content(tmp_path):
    (path := tmp_path / "f.txt").write_bytes(TEXT)
    module = hlokit.load(path)
    assert module.name == "jit_f"
    assert module.entry.root.metadata.fields["source_file"] == "f.txt"
    assert hlokit.run(module, [2, 3]).tobytes() == PRODUCT


@pytest.mark.parametrize("bytecode", [False, True])
def test_round_trip(bytecode):
    written = to_stablehlo(from_stablehlo(TEXT), bytecode=bytecode)
    assert written.startswith(b"ML\xefR") == bytecode
    assert hlokit.run(from_stablehlo(written), [2, 3]).tobytes() == PRODUCT


def test_a_large_constant_is_written_in_full():
    numbers = np.arange(5000, dtype=np.int32)
    builder = hlokit.Builder("e")
    module = builder.build_module(builder.constant(numbers))
    np.testing.assert_array_equal(hlokit.run(from_stablehlo(to_stablehlo(module))), numbers)


@pytest.mark.parametrize("ending", [b"\r", b"\r\n"])
def test_other_line_endings(tmp_path, ending):
    (path := tmp_path / "f.mlir").write_bytes((b"// f\n" + TEXT).replace(b"\n", ending))
    assert hlokit.run(hlokit.load(path), [2, 3]).tobytes() == PRODUCT


def test_a_mistake_is_pointed_at():
    with pytest.raises(hlokit.ParseError, match="undeclared") as caught:
        from_stablehlo(TEXT.replace(b"%x, %c", b"%x, %d"), "f.mlir")
    assert (caught.value.file, caught.value.line, caught.value.column) == ("f.mlir", 4, 33)


@pytest.mark.parametrize("data", [b"ML\xefR\x0d", b"module {}", b"module { \xff }"])
def test_bad_input_is_a_parse_error(data):
    with pytest.raises(hlokit.ParseError):
        from_stablehlo(data)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f32[4] bitcast(x)", "bitcast-expander"),
        ("f32[2,2] constant({...})", "xla_dump_large_constants"),
        ("f32[] constant(1), control-predecessors={x}", "control dependencies"),
    ],
)
def test_nothing_is_dropped_in_silence(line, message):
    module = hlokit.parse(f"ENTRY e {{ x = f32[2,2]{{0,1}} parameter(0)  ROOT r = {line} }}")
    with pytest.raises(hlokit.HloError, match=message):
        to_stablehlo(module)


def test_ops_that_only_hlo_has_and_the_device_counts_survive():
    module = hlokit.parse("""HloModule m, num_partitions=4
    ENTRY e {
      x = f32[3] parameter(0)
      c = f32[3] copy(x)
      n = f32[3] erf(c)
      ROOT t = (f32[2], s32[2]) topk(n), k=2
    }""")
    written = to_stablehlo(module)
    assert b"= mhlo." not in written
    again = from_stablehlo(written)
    assert again["num_partitions"] == 4
    assert hlokit.run(again, [0.1, 0.3, 0.2])[1].tolist() == [1, 2]


def test_mixed_precision_is_written_with_converts(tmp_path):
    text = """sum {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(a, b)
    }
    ENTRY main {
      x = bf16[2] constant({256, 2})
      y = f32[2] constant({1, 0.5})
      z = f32[2] add(x, y)
      zero = bf16[] constant(0)
      ROOT total = bf16[] reduce(z, zero), dimensions={0}, to_apply=sum
    }"""
    hlokit.save(hlokit.parse(text), tmp_path / "mixed.mlir")
    back = hlokit.load(tmp_path / "mixed.mlir")
    hlokit.verify(back)
    assert hlokit.run(back) == 260


def test_a_prefetch_and_a_tiled_call_of_a_tpu_are_written():
    text = """ENTRY main {
      x = f32[2,3]{1,0:T(2,128)} parameter(0)
      start = (f32[2,3]{1,0:T(2,128)S(1)}, f32[2,3]{1,0:T(2,128)}, u32[]) copy-start(x)
      near = f32[2,3]{1,0:T(2,128)S(1)} copy-done(start)
      ROOT y = f32[2,3]{0,1:T(4,128)} custom-call(near), custom_call_target="kernel",
        operand_layout_constraints={f32[2,3]{1,0}}
    }"""
    back = from_stablehlo(to_stablehlo(hlokit.parse(text)))
    assert [each.opcode for each in back.entry] == ["parameter", "custom-call"]
    assert str(back.entry.root.shape) == "f32[2,3]{0,1}"


def test_the_one_public_function_need_not_be_main(tmp_path):
    (path := tmp_path / "f.mlir").write_text("""module {
      func.func private @helper(%x: tensor<f32>) -> tensor<f32> {
        %y = stablehlo.negate %x : tensor<f32>
        return %y : tensor<f32>
      }
      func.func public @forward(%x: tensor<f32>) -> tensor<f32> {
        %y = call @helper(%x) : (tensor<f32>) -> tensor<f32>
        %z = stablehlo.add %y, %y : tensor<f32>
        return %z : tensor<f32>
      }
    }""")
    assert hlokit.run(hlokit.load(path), np.float32(3)) == -6


def main(signature: str, body: str, after: str = "") -> hlokit.Module:
    return hlokit.parse(f"func.func @main{signature} {{\n{body}\n}}\n{after}")


def test_attributes_of_unknown_dialects_are_passed_over():
    module = hlokit.parse("""#chip = #acme.chip<rows = 8>
      module attributes {acme.chips = [#chip]} {
        func.func @main(%x: tensor<2xf32> {acme.role = #acme.role<weight>},
                        %unused: tensor<2xf32, #chip>)
            -> (tensor<2xf32> {acme.role = #acme<out>, jax.result_info = "y"}) {
          %0 = stablehlo.negate %x {acme.plan = {on = #chip, as = !acme.tile}} : tensor<2xf32>
          return %0 : tensor<2xf32>
        }
      }""")
    assert hlokit.run(module, [1, 2], [0, 0]).tolist() == [-1, -2]


def test_an_op_of_an_unknown_dialect_is_pointed_at():
    body = '%0 = "acme.fold"() : () -> tensor<f32>\nreturn %0 : tensor<f32>'
    with pytest.raises(hlokit.ParseError, match=r"acme\.fold") as caught:
        main("() -> tensor<f32>", body)
    assert caught.value.line == 2


@pytest.mark.parametrize(
    ("data", "size", "ones"),
    [
        ("0580", "16x", [0, 2, 15]),
        ("05", "2x2x", [0, 2]),
        ("0001", "3x3x", [8]),
        ("FF", "20x", range(20)),
        ("010001", "3x", [0, 2]),
        ("01", "", [0]),
    ],
)
def test_a_constant_of_bits_may_be_packed(data, size, ones):
    kind = f"tensor<{size}i1>"
    body = f'%0 = stablehlo.constant dense<"0x{data}"> : {kind}\nreturn %0 : {kind}'
    assert np.flatnonzero(hlokit.run(main(f"() -> {kind}", body))).tolist() == list(ones)


def test_a_complex_constant():
    kind = "tensor<complex<f32>>"
    body = f"%0 = stablehlo.constant dense<(1.0, 2.0)> : {kind}\nreturn %0 : {kind}"
    assert hlokit.run(main(f"() -> {kind}", body)) == 1 + 2j


def test_the_sum_of_two_truths_is_true():
    body = """%0 = stablehlo.constant dense<true> : tensor<i1>
      %1 = stablehlo.add %0, %0 : tensor<i1>
      return %1 : tensor<i1>"""
    assert hlokit.run(main("() -> tensor<i1>", body))


RESOURCES = """
  %a = stablehlo.constant {} : tensor<2xf32>
  %b = stablehlo.constant {} : tensor<2xf32>
  %0 = stablehlo.subtract %a, %b : tensor<2xf32>
  return %0 : tensor<2xf32>"""


def test_a_resource_gives_its_data():
    blobs = """{-# dialect_resources: { builtin: {
      torch_tensor_2_torch.float32: "0x040000000000803f00000040",
      "a b": "0x400000000000004100008040" } } #-}"""
    body = RESOURCES.format("dense_resource<torch_tensor_2_torch.float32>", 'dense_resource<"a b">')
    assert hlokit.run(main("() -> tensor<2xf32>", body, blobs)).tolist() == [-7, -2]


@pytest.mark.parametrize(
    "value",
    [
        "dense_resource<__elided__>",
        "dense_resource<w>",
        'opaque<"elided_large_const", "0xDEADBEEF">',
    ],
)
def test_a_resource_with_no_data_is_an_elided_constant(value):
    module = main("() -> tensor<2xf32>", RESOURCES.format(value, value))
    with pytest.raises(hlokit.RunError, match="leaves out the data"):
        hlokit.run(module)
    assert hlokit.run(module, options=hlokit.RunOptions(fake_constants=True)).all()


def quantized(x, scale, zero=0, low=-128, high=127):
    return (np.rint(np.clip(x / scale + zero, low, high)) - zero) * scale


X = np.float32([[0.26, -1.1], [3.0, 100.0]])
Q, R = (f"tensor<2x2x!quant.uniform<{e}>>" for e in ("i8:f32, 0.25:3", "i8:f32, 0.5:-8"))
AXIS, F = "tensor<2x2x!quant.uniform<i8:f32:1, {0.25, 2.0}>>", "tensor<2x2xf32>"
NARROW = "tensor<2x2x!quant.uniform<u8<0:15>:f32, 0.5:2>>"
XQ, SUMMED = quantized(X, 0.25, 3), "contracting_dims = [1] x [0]"


@pytest.mark.parametrize(
    ("op", "kind", "expected"),
    [
        (f"uniform_quantize %q : ({Q})", R, quantized(XQ, 0.5, -8)),
        (f"uniform_quantize %x : ({F})", AXIS, quantized(X, np.float32([0.25, 2]))),
        (f"uniform_quantize %x : ({F})", NARROW, quantized(X, 0.5, 2, 0, 15)),
        (f"add %q, %q : ({Q}, {Q})", R, quantized(XQ + XQ, 0.5, -8)),
        (f"tanh %q : ({Q})", R, quantized(np.tanh(XQ), 0.5, -8)),
        (f"transpose %q, dims = [1, 0] : ({Q})", Q, XQ.T),
        (
            f"dot_general %q, %w, {SUMMED} : ({Q}, {AXIS})",
            R,
            quantized(XQ @ [[1, 2], [0, -2]], 0.5, -8),
        ),
        (f"dot_general %x, %w, {SUMMED} : ({F}, {AXIS})", F, X @ [[1, 2], [0, -2]]),
    ],
)
def test_quantized_types_compute_as_the_specification_says(op, kind, expected):
    last = "convert" if kind == F else "uniform_dequantize"
    body = f"""%q = stablehlo.uniform_quantize %x : ({F}) -> {Q}
      %w = stablehlo.constant() {{value = dense<[[4, 1], [0, -1]]> : tensor<2x2xi8>}} : () -> {AXIS}
      %r = stablehlo.{op} -> {kind}
      %y = stablehlo.{last} %r : ({kind}) -> {F}
      return %y : {F}"""
    np.testing.assert_allclose(hlokit.run(main(f"(%x: {F}) -> {F}", body), X), expected, 1e-6)


def test_donation_layouts_and_host_memory_cross_both_ways():
    module = hlokit.parse("""
      HloModule m, buffer_donor={ (1, {}) },
        entry_computation_layout={(f32[2,3]{0,1}, f32[2,3]{1,0})->f32[2,3]{1,0:S(5)}}
      ENTRY main { ROOT r = f32[2,3] add(f32[2,3] parameter(0), f32[2,3] parameter(1)) }""")
    back = from_stablehlo(to_stablehlo(module))
    for name in ("buffer_donor", "entry_computation_layout"):
        assert back[name] == module[name]
