import sys

import pytest

from support.running import python


def test_numpy_runs_every_type_with_a_warning():
    program = """
        import sys, warnings, hlokit
        sys.modules["llvmlite"] = None
        for name in ("f16", "bf16", "f32", "c64", "s32"):
            module = hlokit.parse(f'''ENTRY e {{ x = {name}[9999] parameter(0)
              y = {name}[9999] add(x, x) ROOT z = {name}[9999] multiply(y, y) }}''')
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                result = hlokit.compile(module, hlokit.BuiltinBackend(tier="auto"))([3] * 9999)
            print(result[0] == 36, ["NumPy runs it" in str(each.message) for each in caught])
            try:
                hlokit.compile(module, hlokit.BuiltinBackend(tier="native"))
            except hlokit.RunError as error:
                print("could not be compiled" in error.message)"""
    assert python(program) == "True [True]\nTrue\n" * 5


@pytest.mark.skipif(sys.platform != "linux", reason="it uses prctl")
def test_numpy_runs_where_generated_code_is_forbidden():
    printed = python("""
        import ctypes, sys, warnings, hlokit
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # as systemd's MemoryDenyWriteExecute
            sys.exit()
        module = hlokit.parse('''ENTRY e { x = f32[9999] parameter(0)
          y = f32[9999] add(x, x) ROOT z = f32[9999] multiply(y, y) }''')
        warnings.showwarning = lambda message, *_: print("NumPy runs it" in str(message))
        print(hlokit.compile(module, hlokit.BuiltinBackend(tier="auto"))([3] * 9999)[0])""")
    if not printed:
        pytest.skip("this kernel cannot forbid it")
    assert printed == "True\n36.0\n"


@pytest.mark.parametrize(
    ("op", "move"),
    [
        ("fft", "import numpy.fft; sys.modules['numpy.fft._pocketfft_umath'] = None"),
        ("lapack", "from scipy.linalg import cython_lapack; del cython_lapack.__pyx_capi__"),
    ],
)
def test_a_moved_private_function_costs_only_its_op(op, move):
    program = f"""
        import sys, warnings, numpy as np, hlokit
        from hlokit.backends.builtin.native.coverage import covered_sizes
        {move}
        warnings.simplefilter("error")
        module = hlokit.parse('''ENTRY e {{ x = c64[2,2] parameter(0)  y = c64[2,2] add(x, x)
          lapack = c64[2,2] cholesky(y), lower=true
          fft = c64[2,2] fft(lapack), fft_type=FFT, fft_length={{2}}
          ROOT z = c64[2,2] add(fft, fft) }}''')
        covered_sizes([module.entry], {{}}, lambda _: False, called_back := set())
        print(*(each.name for each in called_back))
        backend = hlokit.BuiltinBackend(tier="native")
        print(hlokit.run(module, np.eye(2, dtype="F") * 2, backend=backend).real.tolist())"""
    assert python(program) == f"{op}\n[[4.0, 4.0], [4.0, -4.0]]\n"
