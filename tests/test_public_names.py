"""What is listed here is promised: a name may be added, but never removed."""

import importlib
import subprocess
import sys

import pytest

PUBLIC = {
    "hlokit": """
        Backend Builder BuiltinBackend Computation EditError ElementType HloError HloWarning
        Instruction Layout Literal Module Observer ParseError Pattern PrintOptions RunError
        RunOptions RunTimeoutError Shape Snapshot TOKEN VerifyError XlaBackend XlaCrashError
        compile fake_arguments from_proto join_results load load_snapshot parse parse_shape
        register_custom_call register_jax_pass run run_devices save split_arguments
        structurally_equal to_proto to_text verify
    """,
    "hlokit.debug": """
        Change Cost Diff Divergence FaultyPass NonFinite Stats Timing Traced bisect bisect_passes
        diff extract extract_snapshot find_nonfinite profile reduce stats trace view
    """,
    "hlokit.passes": """
        Pass Pipeline get_pass list_passes load_passes register_pass
    """,
    "hlokit.tables": """
        TEST_PASSES inline_mlir inline_saved_model run_test_pass
    """,
    "hlokit.testing": """
        HloVerifiedTestBase VerifiedModules filecheck
    """,
}


@pytest.mark.parametrize("package", PUBLIC)
def test_exports(package):
    module = importlib.import_module(package)
    assert sorted(module.__all__) == sorted(PUBLIC[package].split())
    for name in module.__all__:
        assert getattr(module, name) is not None


def test_reading_text_imports_nothing_heavy():
    program = (
        "import sys, hlokit;"
        "module = hlokit.parse('ENTRY e { p = f32[2] parameter(0) ROOT n = f32[2] negate(p) }');"
        "hlokit.verify(module); str(module);"
        "heavy = ('scipy', 'llvmlite', 'jax', 'google.protobuf');"
        "print([name for name in sys.modules if name.startswith(heavy)])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
