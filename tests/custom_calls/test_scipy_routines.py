from support.running import python


def test_routine_spares_the_import_of_scipy_linalg_and_does_not_spoil_it():
    program = """
        import sys, numpy as np
        from hlokit.custom_calls import scipy_routines
        a = np.array([[4.0, 2.0], [2.0, 5.0]])
        print(scipy_routines.routine("lapack", "potrf", a.dtype)(a)[0].tolist())
        assert scipy_routines.address("trsm", a.dtype)
        print("scipy.linalg" in sys.modules)
        import scipy.linalg
        has_address = "dtrsm" in scipy.linalg.cython_blas.__pyx_capi__
        print(scipy.linalg.cholesky(a).tolist(), has_address)"""
    assert python(program) == "[[2.0, 1.0], [0.0, 2.0]]\nFalse\n[[2.0, 1.0], [0.0, 2.0]] True\n"
