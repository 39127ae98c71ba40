import numpy as np

import hlokit


def test_rounding_goes_and_the_signature_widens(hlo):
    module = hlo.parse_and_verify_module("""
    HloModule m, entry_computation_layout={(bf16[], c64[], s32[])->(bf16[], c64[], s32[])}
    ENTRY e {
      x = bf16[] parameter(0)  z = c64[] parameter(1)  i = s32[] parameter(2)
      big = bf16[] constant(1024)
      up = bf16[] add(x, big)
      down = bf16[] subtract(up, big)
      ROOT r = (bf16[], c64[], s32[]) tuple(down, z, i)
    }""")
    assert hlo.run_pass("widen-floats", module)
    result = hlokit.run(module, np.float64(1), np.complex128(2j), np.int32(3))
    assert result == (1, 2j, 3)
    assert [each.dtype for each in result] == [np.float64, np.complex128, np.int32]
    assert not hlo.run_pass("widen-floats", module)


def test_bits_are_read_in_the_type_that_they_were_meant_for(hlo):
    module = hlo.parse_and_verify_module("""ENTRY e {
      x = f32[] parameter(0)
      bits = s32[] bitcast-convert(x)
      one = s32[] constant(1)
      more = s32[] add(bits, one)
      ROOT next = f32[] bitcast-convert(more)
    }""")
    hlo.run_pass("widen-floats", module)
    assert hlokit.run(module, np.float64(1)) == 1 + 2**-23
    assert not hlo.run_pass("widen-floats", module)


def test_an_unknown_call_keeps_its_types_and_its_computation(hlo):
    hlo.run_and_filecheck(
        """
        // CHECK-DAG: f64[] add
        // CHECK-DAG: f32[] add
        // CHECK:     ENTRY
        // CHECK:     (f32[], s32[]) custom-call
        // CHECK:     ROOT {{.*}} = (f64[], s32[]) tuple
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
        ENTRY e {
          x = f32[] parameter(0)
          y = f32[] call(x, x), to_apply=sum
          ROOT c = (f32[], s32[]) custom-call(y), custom_call_target="f", called_computations={sum}
        }""",
        "widen-floats",
    )


def test_lapack_s_routine_widens(hlo):
    hlo.run_and_filecheck(
        """ENTRY e {
          // CHECK: "lapack_dpotrf_ffi", operand_layout_constraints={f64[2,2]{0,1}}
          a = f32[2,2]{0,1} parameter(0)
          ROOT c = (f32[2,2]{0,1}, s32[]) custom-call(a), custom_call_target="lapack_spotrf_ffi",
            operand_layout_constraints={f32[2,2]{0,1}}
        }""",
        "widen-floats",
    )
