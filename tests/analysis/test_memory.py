import pytest

import hlokit
from hlokit.inspection import stats

ARRAY = 4000


def peak(body, header="", callees=""):
    text = f"HloModule m{header}\n{callees}\nENTRY e {{ p = A parameter(0) {body} }}"
    found = stats(hlokit.parse(text.replace(" A", " f32[1000]").replace("(A", "(f32[1000]")))
    return found.peak_memory / ARRAY, found.peak_instruction.name


def test_arrays_are_freed_after_their_last_use():
    assert peak("a = A sine(p)  b = A sine(a)  c = A sine(b)  ROOT d = A sine(c)") == (3, "b")


def test_a_tuple_takes_nothing_and_keeps_only_what_is_read():
    body = """a = A sine(p)  b = A cosine(p)  t = (A, A) tuple(a, b)
      g = A get-tuple-element(t), index=0  c = A sine(g)  ROOT d = A add(g, c)"""
    assert peak(body) == (4, "d")


def test_a_donated_argument_becomes_the_result():
    assert peak("ROOT a = A sine(p)")[0] == 2
    assert peak("ROOT a = A sine(p)", ", input_output_alias={ {}: (0, {}) }")[0] == 1


def test_a_call_needs_its_temporaries_and_a_fusion_none():
    callee = "f { q = A parameter(0)  s = A sine(q)  ROOT c = A cosine(s) }"
    assert peak("ROOT r = A call(p), to_apply=f", callees=callee) == (3, "c")
    assert peak("ROOT r = A fusion(p), kind=kLoop, calls=f", callees=callee) == (2, "r")


def test_a_result_that_async_work_binds_late_counts_and_its_operand_does_not():
    body = """s = ((), (), s32[]) async-start(), calls=f
      u = ((A), A, s32[]) async-update(s, p)  ROOT d = A async-done(u)"""
    assert peak(body, callees="f { q = A parameter(0)  ROOT c = A sine(q) }")[0] == 2.001


def scheduled(body, **more):
    return peak(body, ", is_scheduled=true" + more.pop("header", ""), **more)[0]


def test_a_scheduled_result_overwrites_an_operand_that_it_reads_in_step():
    assert scheduled("a = A sine(p)  b = A sine(a)  ROOT c = A sine(b)") == 2
    turned = "a = A sine(p)  ROOT c = A reverse(a), dimensions={0}"
    assert scheduled(turned) == 3


def test_a_custom_call_writes_over_the_operand_that_it_says():
    call = 'a = A sine(p)  ROOT c = A custom-call(a), custom_call_target="f"'
    assert scheduled(call) == 3
    assert scheduled(call + ", output_to_operand_aliasing={{}: (0, {})}") == 2


def test_a_temporary_borrows_an_output_that_is_idle():
    turns = "  ".join(
        f"{new} = A reverse({old}), dimensions={{0}}" for old, new in ["pa", "ab", "bc"]
    )
    assert scheduled(turns) == 3  # `a` lies where `c` will


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    """The files of a step with and without donation, and what XLA says that each allocates."""
    jax = pytest.importorskip("jax")

    def loss(weights, x):
        for each in weights:
            x = jax.numpy.tanh(x @ each)
        return x.sum()

    def step(weights, x):
        return jax.tree.map(jax.numpy.subtract, weights, jax.grad(loss)(weights, x))

    found = []
    weight, x = (jax.ShapeDtypeStruct((rows, 256), "float32") for rows in (256, 64))
    for donated in ((), (0,)):
        folder = tmp_path_factory.mktemp("dump")
        flags = {"xla_dump_hlo_as_proto": True, "xla_dump_hlo_as_text": True}
        lowered = jax.jit(step, donate_argnums=donated).lower([weight] * 4, x)
        sizes = lowered.compile({"xla_dump_to": str(folder), **flags}).memory_analysis()
        total = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
        (text,) = folder.glob("*after_optimizations.txt")
        found.append((text, total - sizes.alias_size_in_bytes))
    return found


def test_a_proto_a_report_and_the_estimate_give_the_compilers_figure(dumped):
    for text, total in dumped:
        modules = map(hlokit.load, (text.with_suffix(".hlo.pb"), text))
        found = [*map(stats, modules), stats(hlokit.parse(text.read_text()))]
        assert [each.peak_basis for each in found] == ["buffer assignment"] * 2 + ["estimate"]
        assert [each.peak_memory for each in found] == pytest.approx([total] * 3, rel=0.01)


@pytest.mark.parametrize("damage", [("[64,256]", "[32,256]"), ("allocation 0:", "")])
def test_a_report_that_does_not_fit_is_left_out(dumped, tmp_path, damage):
    text, _ = dumped[0]
    report = text.with_name(f"{text.stem}-buffer-assignment.txt").read_text()
    (tmp_path / "m.txt").write_text(text.read_text())
    (tmp_path / "m-buffer-assignment.txt").write_text(report.replace(*damage))
    with pytest.warns(hlokit.HloWarning, match="this report is left out"):
        assert stats(hlokit.load(tmp_path / "m.txt")).peak_basis == "estimate"


@pytest.mark.filterwarnings("ignore:.*this report is left out")
def test_an_edit_drops_the_compilers_figure(dumped):
    text, total = dumped[0]
    for path in (text, text.with_suffix(".hlo.pb")):
        module = hlokit.load(path)
        hlokit.Builder(module.entry).op("iota", shape="f32[4096,4096]", iota_dimension=0)
        found = stats(module)
        assert found.peak_basis == "estimate" and found.peak_memory > total + 2**25


def test_only_a_gpu_overwrites_an_operand_of_another_type():
    callee = "f { q = s32[1000] parameter(0)  ROOT c = A convert(q) }"
    body = "a = s32[1000] iota(), iota_dimension=0  ROOT r = A fusion(a), kind=kLoop, calls=f"
    gpu = ', frontend_attributes={fingerprint_before_lhs="0"}'
    assert [scheduled(body, callees=callee, header=each) for each in ("", gpu)] == [3, 2]


@pytest.mark.filterwarnings("ignore::hlokit.HloWarning")
def test_the_parts_that_a_tpu_joins_are_not_counted_again():
    body = """a = A sine(p)  b = A cosine(p)
      c = f32[2000] custom-call(a, b), custom_call_target="ConcatBitcast"
      ROOT d = f32[0] slice(c), slice={[0:0]}"""
    assert peak(body)[0] == 3
