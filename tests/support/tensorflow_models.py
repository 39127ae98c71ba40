"""Builds SavedModels with TensorFlow. Each maps the strings `x` to `y` through its tables.

Run as a script, it writes the ones that tests keep in `tests/data/tables/models`.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import tensorflow as tf

v1 = tf.compat.v1
WORDS = ["red", "green", "blue", "none"]


def write_vocabularies():
    """In the current folder, so that a model records no more than these names."""
    Path("colors.txt").write_bytes(b"red\r\ngreen\r\nblue\r\n")
    Path("other").mkdir(exist_ok=True)
    Path("other/colors.txt").write_bytes(b"blue,0.1\nred,-inf\nblue,0.1\n")
    Path("notes.txt").write_bytes(b"not a vocabulary")


def _ids(file="colors.txt", **options):
    initializer = tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1, **options)
    return tf.lookup.StaticHashTable(initializer, -1)


def _weights():
    initializer = tf.lookup.TextFileInitializer(
        "other/colors.txt", tf.string, 0, tf.float32, 1, delimiter=","
    )
    return tf.lookup.StaticHashTable(initializer, 0.0)


def _save_v1(folder, build):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.string, [None], name="x")
        y = build(x)
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"x": x}, {"y": y})
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
            main_op=v1.tables_initializer(),
        )
        builder.save()


def _save_v2(folder, module, lookup):
    module.f = tf.function(lambda x: {"y": lookup(x)}, [tf.TensorSpec([None], tf.string, "x")])
    tf.saved_model.save(module, str(folder), signatures=module.f)


def _asset(name):
    path = tf.constant(name)
    v1.add_to_collection(v1.GraphKeys.ASSET_FILEPATHS, path)
    return path


def tf1(folder):
    def build(x):
        with tf.control_dependencies([tf.no_op(name="first")]):
            table = _ids(value_index_offset=10)
        return table.lookup(x)

    _save_v1(folder, build)


def tf1_reference_table(folder):
    """The ops from before resources, with int32 values, which take the offset."""

    def build(x):
        Path("numbers.txt").write_bytes(b"red 1\nblue -2\n")
        table = tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.int32, shared_name="t")
        layout = {"key_index": 0, "value_index": 1, "delimiter": " ", "offset": 5}
        fill = tf.raw_ops.InitializeTableFromTextFile(
            table_handle=table, filename=_asset("numbers.txt"), **layout
        )
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
        return tf.raw_ops.LookupTableFind(table_handle=table, keys=x, default_value=-1)

    _save_v1(folder, build)


def tf2(folder):
    """Two files of one base name, a variable, and an asset that is no vocabulary."""
    module = tf.Module()
    module.ids, module.weights = _ids(), _weights()
    module.scale, module.notes = tf.Variable(2.0), tf.saved_model.Asset("notes.txt")

    def lookup(x):
        return tf.cast(module.ids.lookup(x), tf.float32) + module.scale * module.weights.lookup(x)

    _save_v2(folder, module, lookup)


def tf2_buckets(folder):
    module = tf.Module()
    initializer = tf.lookup.TextFileInitializer("colors.txt", tf.string, -2, tf.int64, -1, 2)
    module.ids = tf.lookup.StaticVocabularyTable(initializer, num_oov_buckets=3)
    initializer = tf.lookup.TextFileInitializer("colors.txt", tf.int64, -1, tf.string, -2)
    module.words = tf.lookup.StaticHashTable(initializer, "?")
    _save_v2(folder, module, lambda x: module.words.lookup(module.ids.lookup(x)))


def tf2_anonymous_table(folder):
    module = tf.Module()
    initializer = tf.lookup.TextFileInitializer("colors.txt", tf.string, -2, tf.int64, -1)
    module.ids = tf.lookup.StaticHashTable(initializer, -1, experimental_is_anonymous=True)
    _save_v2(folder, module, module.ids.lookup)


def tf2_file_also_read(folder):
    module = tf.Module()
    module.file = tf.saved_model.Asset("colors.txt")
    module.ids = _ids(module.file)

    def lookup(x):
        size = tf.strings.length(tf.io.read_file(module.file))
        return module.ids.lookup(x) + tf.cast(size, tf.int64)

    _save_v2(folder, module, lookup)


def _resaved(build, folder):
    inner = f"{folder}-inner"
    build(inner)
    module = tf.Module()
    module.inner = tf.saved_model.load(inner)
    _save_v2(folder, module, lambda x: module.inner.signatures["serving_default"](x=x)["y"])


def tf1_resaved(folder):
    _resaved(tf1, folder)


def tf2_resaved(folder):
    _resaved(tf2, folder)


if __name__ == "__main__":
    models = Path(__file__).resolve().parents[1] / "data" / "tables" / "models"
    shutil.rmtree(models, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_vocabularies()
        for build in (tf1, tf2, tf2_file_also_read):
            build(models / build.__name__)
