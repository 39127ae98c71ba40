"""TensorFlow judges the results. These run only where it is installed: see docs/tables.md."""

import random
import shutil
import uuid
import warnings
from pathlib import Path

import numpy as np
import pytest

from hlokit.errors import HloError, HloWarning
from hlokit.tables import inline_mlir, inline_saved_model
from hlokit.tables.fields import FIELD_TYPES, FLOAT32, FLOAT64, INT32, INT64, STRING
from hlokit.tables.vocabulary import Layout, read_vocabulary
from support.tables import CASES, DATA, initializer

tf = pytest.importorskip("tensorflow")
models = pytest.importorskip("support.tensorflow_models")
mlir = tf.mlir.experimental

pytestmark = pytest.mark.filterwarnings("error:.*is not inlined")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    models.write_vocabularies()


def look_up(folder):
    """What Python's loader gives, then a session's, as TensorFlow Serving would."""
    loaded = tf.saved_model.load(str(folder))
    eager = loaded.signatures["serving_default"](x=tf.constant(models.WORDS))["y"]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        signature = meta_graph.signature_def["serving_default"]
        try:
            fed = {signature.inputs["x"].name: models.WORDS}
            served = session.run(signature.outputs["y"].name, fed).tolist()
        except tf.errors.FailedPreconditionError:  # an anonymous table does not outlive a run
            served = None
    return eager.numpy().tolist(), served


@pytest.mark.parametrize(
    ("name", "assets_left"),
    [
        ("tf1", []),
        ("tf1_reference_table", []),
        ("tf1_resaved", []),
        ("tf2", ["notes.txt"]),
        ("tf2_anonymous_table", []),
        ("tf2_buckets", []),
        ("tf2_resaved", ["notes.txt"]),
        ("tf2_file_also_read", ["colors.txt"]),
    ],
)
def test_saved_model_looks_up_the_same_with_its_files_deleted(name, assets_left, tmp_path):
    getattr(models, name)("model")
    inline_saved_model("model", tmp_path / "inlined")
    shutil.copytree("model", tmp_path / "original")
    expected = look_up(tmp_path / "original")
    shutil.rmtree(tmp_path / "original")
    for path in [*Path().rglob("*.txt*")]:
        path.unlink()
    assert [path.name for path in (tmp_path / "inlined" / "assets").iterdir()] == assets_left
    assert look_up(tmp_path / "inlined") == expected


def test_saved_model_is_otherwise_unchanged(tmp_path):
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    inline_saved_model(DATA / "models" / "tf2", "inlined")
    before, after = parse_saved_model(DATA / "models" / "tf2"), parse_saved_model("inlined")
    changed = 0
    for old, new in zip(*(m.meta_graphs[0].graph_def.library.function for m in (before, after))):
        for old_node, new_node in zip(old.node_def, new.node_def):
            if old_node.op == "InitializeTableFromTextFileV2":
                assert (new_node.op, new_node.name) == ("LookupTableImportV2", old_node.name)
                new_node.CopyFrom(old_node)
                del new.node_def[-2:]
                changed += 1
    assert changed == 2
    assert after == before


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["outcome"] == "inlined"])
def test_tensorflow_parses_each_inlined_case(name, monkeypatch):
    if name == "old_spelling":
        pytest.skip("today's TensorFlow cannot parse the input either")
    monkeypatch.chdir(DATA / name)
    folder = "." if CASES[name]["saved_model_dir"] else None
    text = inline_mlir(Path("input.mlir").read_text(), saved_model_dir=folder)
    assert "tf.LookupTableImportV2" in mlir.run_pass_pipeline(text, "")


@pytest.mark.parametrize("locations", [False, True])
@pytest.mark.parametrize("importer", ["convert_saved_model_v1", "convert_saved_model_v1_lite"])
@pytest.mark.parametrize("name", ["tf1", "tf2", "tf2_buckets", "tf1_resaved", "tf2_resaved"])
def test_mlir_of_a_saved_model(name, importer, locations):
    getattr(models, name)("model")
    lifting = {"lift_variables": True, "include_variables_in_initializers": True}
    if importer.endswith("lite"):
        from tensorflow.python import pywrap_mlir

        convert = pywrap_mlir.experimental_convert_saved_model_v1_to_mlir_lite
        text = convert("model", "", "serve", False, locations)
    else:
        text = getattr(mlir, importer)("model", "", "serve", **lifting, show_debug_info=locations)
    count = text.count('"tf.InitializeTableFromTextFileV2"(')
    parsed = mlir.run_pass_pipeline(inline_mlir(text, saved_model_dir="model"), "")
    assert parsed.count('"tf.LookupTableImportV2"(') == count > 0
    assert '"tf.InitializeTableFromTextFileV2"(' not in parsed


@pytest.mark.parametrize(
    "pipeline", ["", "tf-standard-pipeline", "func.func(tf-executor-island-coarsening)"]
)
def test_mlir_of_a_graph(pipeline):
    def fill(table, name):
        tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=table, filename=name, key_index=-2, value_index=-1
        )

    with tf.Graph().as_default() as graph:
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name="t")
        with tf.control_dependencies([tf.print("first")]):
            name = tf.identity("colors.txt")
        fill(table, name)
        tf.function(fill)(table, name)
    text = mlir.convert_graph_def(graph.as_graph_def(), pipeline, show_debug_info=True)
    parsed = mlir.run_pass_pipeline(inline_mlir(text), "")
    assert 'dense<["red", "green", "blue"]>' in parsed
    assert '"tf.InitializeTableFromTextFileV2"(' not in parsed


@pytest.mark.parametrize("field_type", [FLOAT32, FLOAT64])
def test_tensorflow_reads_our_floats_to_the_bit(field_type):
    fields = [b"0.1", b"-0", b"1e-45", b"5e-324", b"1e22", b"3.4028235e38", b"inf", b"-inf"] * 13
    Path("words.txt").write_bytes(b"\n".join(fields))
    text = inline_mlir(initializer("i64", field_type.mlir, key_index=-1, value_index=0))
    # Over 100 elements, MLIR prints the bytes.
    printed = mlir.run_pass_pipeline(text, "")
    expected = runtime_table("words.txt", Layout(-1, 0), INT64, field_type)
    values = np.array([expected[key] for key in range(len(fields))], field_type.name)
    assert values.tobytes().hex().upper() in printed


def runtime_table(path, layout, key_type, value_type):
    """The table that TensorFlow builds, or None where it refuses."""
    types = key_type.name, value_type.name
    table = tf.raw_ops.HashTableV2(
        key_dtype=types[0], value_dtype=types[1], shared_name=str(uuid.uuid4())
    )
    try:
        tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=path, **vars(layout))
    except (tf.errors.OpError, UnicodeDecodeError):  # the message may quote bytes
        return None
    exported = tf.raw_ops.LookupTableExportV2(table_handle=table, Tkeys=types[0], Tvalues=types[1])
    return dict(zip(*(column.numpy().tolist() for column in exported)))


def odd_file(rng, delimiter):
    numbers = b"0 1 2 7 -3 +4 007 2147483647 -2147483648".split()
    odd = b"""2147483648 9223372036854775807 -9223372036854775809 0.1 .5 5. 1e39 1e-46 1e999 -0 inf
        -Infinity nan nan(7) 0x 0x1.8 p-2 e 1.00000005960464477539062501 16777217 _ . + - oak
        \xef\xbb\xbf \xff \0 " \\""".split()
    odd += [b"", b" ", b"\t", b"\r", b"\v", b","]

    def field():
        if rng.random() < 0.75:
            return rng.choice(numbers)
        return b"".join(rng.choices(odd + numbers, k=rng.choice([1, 1, 2, 3])))

    lines = [
        delimiter.join(field() for _ in range(rng.choice([1, 1, 2, 2, 3])))
        + rng.choice([b"\n"] * 12 + [b"\r\n"] * 4 + [b"\r\r\n", b"\r", b"\n\n", b"\n\r", b""])
        for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 5]))
    ]
    return b"".join(lines)


def test_odd_files_give_the_runtime_table(count=5000, seed=0):
    rng, built = random.Random(seed), 0
    for _ in range(count):
        types = rng.choice([STRING, STRING, INT64, INT64, INT32]), rng.choice(FIELD_TYPES)
        if types == (INT32, INT64):  # TensorFlow has no such table
            continue
        layout = Layout(
            *rng.choices([-2, -1, 0, 1], [2, 1, 5, 2], k=2),
            vocab_size=rng.choice([-1] * 8 + [0, 1, 2, 3]),
            delimiter=rng.choice([b"\t", b",", b" "]),
            offset=rng.choice([0, 0, 5, -1, 2**31, 2**63 - 1]),
        )
        Path("odd.txt").write_bytes(data := odd_file(rng, layout.delimiter))
        try:
            with warnings.catch_warnings(action="ignore", category=HloWarning):
                table = read_vocabulary(Path("odd.txt"), layout, *types)
            ours = dict(zip(table.keys, table.values))
        except HloError:
            ours = None
        theirs = runtime_table("odd.txt", layout, *types)
        # As text, NaN equals itself and -0.0 differs from 0.0.
        tables = [table and repr(sorted(table.items())) for table in (ours, theirs)]
        assert tables[0] == tables[1], (data, layout, [t.name for t in types])
        built += theirs is not None
    assert built > count / 10
