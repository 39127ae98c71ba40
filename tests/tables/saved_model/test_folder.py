"""The models were saved by TensorFlow, from `support/tensorflow_models.py`."""

import shutil
import struct
from pathlib import Path

import pytest

from hlokit.errors import HloError, HloWarning
from hlokit.tables import inline_saved_model
from hlokit.tables.saved_model import folder, schema
from support.tables import DATA

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    shutil.copytree(DATA / "models", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def files(root):
    paths = (path for path in Path(root).rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def read(root):
    return schema.parse("SavedModel", Path(root, "saved_model.pb").read_bytes())


def edit(root, old, new):
    """Replaces bytes of the proto by as many others."""
    path = Path(root, "saved_model.pb")
    assert old in path.read_bytes() and len(old) == len(new)
    path.write_bytes(path.read_bytes().replace(old, new))


def imports(root):
    """Each import's node, with the tensors of its keys and values."""
    graph = read(root).meta_graphs[0].graph_def
    for nodes in [graph.node, *(function.node_def for function in graph.library.function)]:
        by_name = {node.name: node for node in nodes}
        for node in nodes:
            assert node.op != "InitializeTableFromTextFileV2"
            if node.op == "LookupTableImportV2":
                constants = [by_name[name.split(":")[0]] for name in node.input[1:3]]
                yield node, *(constant.attr[1].value.tensor for constant in constants)


def test_node_of_the_graph_keeps_its_name_and_control_inputs():
    inline_saved_model("tf1", "out")
    before, after = read("tf1").meta_graphs[0], read("out").meta_graphs[0]
    [old] = [node for node in before.graph_def.node if node.op.startswith("InitializeTable")]
    [(new, keys, values)] = imports("out")
    assert (new.name, new.input[0], new.input[3:]) == (old.name, old.input[0], ["^first"])
    assert [(attr.key, attr.value.type) for attr in new.attr if attr.key[0] != "_"] == [
        ("Tin", 7),
        ("Tout", 9),
    ]
    assert keys.string_val == [b"red", b"green", b"blue"]
    assert values.tensor_content == struct.pack("<3q", 10, 11, 12)
    assert list(files("out")) == ["saved_model.pb"]
    for at, node in enumerate(before.graph_def.node):
        assert after.graph_def.node[at] == node or node.name == old.name
    before.ClearField("graph_def")
    after.ClearField("graph_def")
    assert after == before


def test_library_functions_and_the_other_files():
    original = files("tf2")
    inline_saved_model("tf2", "new/out")
    found = {
        tuple(keys.string_val): values.tensor_content for _, keys, values in imports("new/out")
    }
    assert found == {
        (b"red", b"green", b"blue"): struct.pack("<3q", 0, 1, 2),
        (b"blue", b"red"): struct.pack("<2f", 0.1, float("-inf")),
    }
    assert all(node.input[1].endswith(":output:0") for node, *_ in imports("new/out"))
    assert len(read("new/out").meta_graphs[0].asset_file_def) == 3
    assert files("tf2") == original
    changed = {name for name, data in original.items() if files("new/out").get(name) != data}
    assert changed == {"saved_model.pb", "assets/colors.txt", "assets/colors.txt_1"}
    assert list(files("new/out/assets")) == ["notes.txt"]


def test_inlining_twice_changes_nothing():
    inline_saved_model("tf2", "once")
    inline_saved_model("once", "twice")
    assert files("twice") == files("once")


def test_file_that_another_op_reads_stays():
    inline_saved_model("tf2_file_also_read", "out")
    assert len(list(imports("out"))) == 1
    assert list(files("out/assets")) == ["colors.txt"]


def test_op_that_is_left_keeps_its_file():
    edit("tf1", b"HashTableV2", b"OtherKindV2")
    with pytest.warns(HloWarning, match="its table is the result of OtherKindV2"):
        inline_saved_model("tf1", "out")
    assert list(files("out/assets")) == ["colors.txt"]
    assert read("out") == read("tf1")


def test_file_that_is_no_asset_is_looked_for_only_among_the_assets():
    edit("tf1", b"saved_model_assets", b"something_else_now")
    model = read("tf1")
    model.meta_graphs[0].ClearField("asset_file_def")
    Path("tf1/saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.warns(HloWarning, match="does not list as an asset"):
        inline_saved_model("tf1", "taken")
    assert len(list(imports("taken"))) == 1
    Path("tf1/assets/colors.txt").rename("colors.txt")
    with pytest.warns(HloWarning, match="not among the model's assets"):
        inline_saved_model("tf1", "left")
    assert read("left") == read("tf1")


@pytest.mark.parametrize("way", ["link", "name"])
def test_asset_outside_the_folder_is_not_read(way):
    Path("tf1/assets/colors.txt").rename("away")
    if way == "link":
        Path("tf1/assets/colors.txt").symlink_to("../../away")
    else:
        edit("tf1", b"colors.txt", b"../../away")
    with pytest.raises(HloError, match="outside the model's folder"):
        inline_saved_model("tf1", "out")


def test_links_are_carried_over_and_never_written_through():
    for name in ("saved_model.pb", "variables"):
        Path("tf2", name).rename(name)
        Path("tf2", name).symlink_to(f"../{name}")
    Path("tf2/notes").symlink_to("assets/notes.txt")
    proto = Path("saved_model.pb").read_bytes()
    inline_saved_model("tf2", "deeper/out")
    assert Path("saved_model.pb").read_bytes() == proto
    assert Path("deeper/out/variables").resolve() == Path("variables").resolve()
    assert Path("deeper/out/notes").readlink() == Path("assets/notes.txt")


def fail_to_copy(*_):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize(
    ("spoil", "output", "message"),
    [
        (lambda _: Path("tf2/assets/colors.txt").write_text("a,1\n\n"), "out", "blank line"),
        (lambda _: Path("tf2/assets/colors.txt").unlink(), "out", "no vocabulary file"),
        (lambda _: Path("tf2/saved_model.pb").write_bytes(b"\x12\x7f"), "out", "not a SavedModel"),
        (lambda _: Path("tf2/saved_model.pb").rename("tf2/saved_model.pbtxt"), "out", "in binary"),
        (lambda patch: patch.setattr(shutil, "copy2", fail_to_copy), "out", "No space"),
        (lambda patch: patch.setattr(folder, "_PROTO_LIMIT", 100), "out", "over 2 GiB"),
        (lambda _: None, "tf1", "already exists"),
        (lambda _: None, "tf2", "outside the model's folder"),
        (lambda _: None, "tf2/assets/out", "outside the model's folder"),
    ],
)
def test_failure_leaves_everything_as_it_was(spoil, output, message, monkeypatch):
    spoil(monkeypatch)
    before = files("."), sorted(Path().rglob("*"))
    with pytest.raises(HloError, match=message):
        inline_saved_model("tf2", output)
    assert (files("."), sorted(Path().rglob("*"))) == before


def test_output_may_be_an_empty_folder():
    Path("out").mkdir()
    inline_saved_model("tf1", "out")
    assert len(list(imports("out"))) == 1


def test_a_table_that_no_loader_fills_is_warned_of():
    edit("tf1", b"saved_model_main_op", b"saved_model_idle_op")
    with pytest.warns(HloWarning, match="no loader runs the initializer .* its table stays empty"):
        inline_saved_model("tf1", "out")
    assert len(list(imports("out"))) == 1
