"""What is listed here is promised: a name goes only with an upgrade step in CHANGELOG.md."""

import ast
import importlib
import inspect
import subprocess
import sys

import pytest

import hlokit
from hlokit.passes.registry import _OURS

PUBLIC = {
    "hlokit": """
        Backend Builder BuiltinBackend Computation EditError ElementType HloError HloWarning
        Instruction Layout Literal Module Observer ParseError Pattern PrintOptions RunError
        RunOptions RunTimeoutError Shape Snapshot TOKEN VerifyError XlaBackend XlaCrashError
        compile compile_for with_sizes
        fake_arguments from_proto join_results load load_snapshot parse parse_shape
        register_custom_call register_jax_pass run run_devices save split_arguments
        structurally_equal to_proto to_text verify
        Comparison OutputComparison compare load_snapshots infer_shape Match
        Place OracleVerdict ReplayReport TimedRun replay_snapshot
        Alias AxisRef BufferDonor ConvolutionDimensions DimensionSharding Domain Frame Iota
        IotaGroups ListedGroups Mesh MeshGroups Metadata NamedSharding Origin OriginalArray
        PaddingDimension ProgramShape ResultAccuracy Sharding SliceDimension Sparsity
        StackFrameIndex Statistics TensorSparsity WindowDimension BlockScaling TensorScaling
    """,
    "hlokit.debug": """
        Divergence FaultyPass NonFinite Profile Timing Trace Traced bisect bisect_passes
        extract extract_snapshot find_nonfinite profile reduce trace
        Reduction crashes disagrees makes_nan reduce_to_file write_reproducer
        OutputError PrecisionLoss PrecisionReport precision
        Activations LayerActivity Parting activations diverge
        Bisection Cure Diagnosis bisect_to_file Runs replay_all
    """,
    "hlokit.inspection": """
        Change Cost Diff Stats diff stats view
        ArrayGroup LiveArray Memory MemoryChange memory LineChange LineDiff diff_by_line
        Collective Collectives collectives Drawing ListedCompilation ListedProgram list_programs
        Programs Verdict Verdicts verify_files
        MeasuredCost MeasuredStats KernelMemory show_kernels
        LeastStats Lint LintCost LintFinding lint
    """,
    "hlokit.jax": """
        NaNError WatchError capture transform watch
    """,
    "hlokit.passes": """
        Pass Pipeline get_pass list_passes load_passes register_pass
        Structure can_stand_for converted dropping_orphans evaluate inline make map_calls
        post_order prune rewrite sweep unshare BitcastStep bitcast_steps expansion_of target_of
        emulate_products supplied_as
    """,
    "hlokit.tables": """
        TEST_PASSES inline_mlir inline_saved_model run_test_pass
    """,
    "hlokit.testing": """
        HloVerifiedTestBase VerifiedModules assert_lint_free filecheck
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


def test_one_import_reaches_every_package():
    program = "import hlokit;" + ";".join(f"{package}.__all__" for package in PUBLIC)
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("package", PUBLIC)
def test_functions_and_classes_have_docstrings(package):
    module = importlib.import_module(package)
    things = {name: getattr(module, name) for name in module.__all__}
    assert not [
        name
        for name, thing in things.items()
        if (inspect.isclass(thing) or inspect.isfunction(thing))
        and (thing.__doc__ or f"{name}(").startswith(f"{name}(")  # a record's made-up one
    ]


@pytest.mark.parametrize("name", _OURS)
def test_our_passes_use_only_what_is_public(name):
    source = inspect.getsource(inspect.getmodule(hlokit.passes.get_pass(name)))
    private = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("hlokit")):
            public = PUBLIC.get(node.module, "").split()
            private += [each.name for each in node.names if each.name not in public]
        elif isinstance(node, ast.Import):
            private += [each.name for each in node.names if each.name.startswith("hlokit")]
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            private += {node.attr} - {"_replace"}
    assert not private
