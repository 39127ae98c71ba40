from pathlib import Path

import pytest

from hlokit.errors import HloError
from hlokit.tables import inline_mlir
from support.tables import DATA, imported, initializer

pytestmark = [pytest.mark.usefixtures("vocabularies"), pytest.mark.filterwarnings("error")]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["generic", "islands", "typed"])
def test_spelling_is_kept_and_all_else_is_untouched(name, newline):
    before, after = (
        (DATA / "spellings" / f"{name}{suffix}").read_text().replace("\n", newline)
        for suffix in (".mlir", ".inlined.mlir")
    )
    assert inline_mlir(before) == after
    assert inline_mlir(after) == after


def test_dead_island_goes_and_only_the_op_changes(monkeypatch):
    monkeypatch.chdir(DATA / "executor_islands")
    before = Path("input.mlir").read_text()
    after = inline_mlir(before).split("\n")
    assert after[:6] + after[9:] == before.split("\n")[:6] + before.split("\n")[8:]
    assert after[8].startswith(
        '      %control_4 = tf_executor.island wraps "tf.LookupTableImportV2"'
    )
    assert all(line.endswith(" loc(#loc160)") for line in after[6:9])


@pytest.mark.parametrize(
    ("value_type", "expected"),
    [
        ("f32", "dense<[0.100000001, 1.00000002e+20, 0xFF800000]> : tensor<3xf32>"),
        ("f64", "dense<[0.10000000000000001, 1.0000000000000000e+20, 0xFFF0000000000000]>"),
    ],
)
def test_floats_are_spelled_as_mlir_reads_them(value_type, expected):
    Path("words.txt").write_text("0.1\n1e20\n-inf\n")
    assert expected in inline_mlir(initializer("i64", value_type, key_index=-1, value_index=0))


@pytest.mark.parametrize("file", ["/gone/words.txt", r"C:\\runs\\words.txt", "../words.txt"])
def test_saved_model_dir_takes_the_base_name(file):
    Path("model/assets").mkdir(parents=True)
    Path("model/assets/words.txt").write_text("fir")
    assert imported(inline_mlir(initializer(file=file), saved_model_dir="model")) == [
        (["fir"], [0])
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (initializer(file="gone.txt"), "no vocabulary file 'gone.txt'"),
        (initializer(file="."), "no vocabulary file"),
        (initializer(file=r"a\00b"), "no vocabulary file"),
        (initializer(value_type="i1"), "can fill only"),
        (initializer(key_index="true"), "needs an int64 for key_index"),
        (initializer(delimiter=1), "needs a string"),
        (initializer(vocab_size=0), "vocab_size must be"),
        (initializer().replace("%table, ", ""), "table, file name"),
    ],
    ids=range(8),
)
def test_fault_of_the_op_points_at_the_op(text, message):
    with pytest.raises(HloError, match=message) as caught:
        inline_mlir(text, file="in.mlir")
    assert (caught.value.file, caught.value.line, caught.value.column) == ("in.mlir", 4, 3)


def test_asset_without_its_folder_names_the_option():
    with pytest.raises(HloError, match="--saved-model-dir"):
        inline_mlir((DATA / "saved_model_tf1_asset" / "input.mlir").read_text())
