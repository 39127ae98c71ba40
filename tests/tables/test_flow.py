"""How a file name reaches an initializer, shown in MLIR."""

import pytest

from hlokit.errors import HloWarning
from hlokit.tables import inline_mlir
from support.tables import HANDLE, NAME, fill_op, imported, table_op

pytestmark = [pytest.mark.usefixtures("vocabularies"), pytest.mark.filterwarnings("error")]

WORDS, OTHERS = (["oak", "elm"], [0, 1]), (["ash"], [0])
FILL = fill_op()
VARIABLE = f'%v = "tf.VarHandleOp"() {{shared_name = "v"}} : () -> {HANDLE}'
READ = f'%path = "tf.ReadVariableOp"(%v) : ({HANDLE}) -> {NAME}'
CALLEE = f"func.func private @fill(%table: {HANDLE}, %path: {NAME}) {{\n{FILL}\nreturn\n}}"
GLOBAL = f""""tf_saved_model.global_tensor"()
    {{is_mutable, sym_name = "v", value = dense<"others.txt"> : {NAME}}} : () -> ()"""
BOUND = f"%v: {HANDLE} {{tf_saved_model.bound_input = @v}}"


def assign(name, variable="%v"):
    return f'"tf.AssignVariableOp"({variable}, {name}) : ({HANDLE}, {NAME}) -> ()'


def call(name, table="%table"):
    return f"func.call @fill({table}, {name}) : ({HANDLE}, {NAME}) -> ()"


def main(*ops, parameters="", beside=""):
    body = "\n".join(ops)
    return f"""func.func @main({parameters}) {{
        %words = arith.constant dense<"words.txt"> : {NAME}
        %others = arith.constant dense<"others.txt"> : {NAME}
        %table = {table_op()}
        %second = {table_op(name="second")}
        {body}
        return
    }}
    {beside}"""


KNOWN = {
    "second result": main(
        f'%0:2 = "tf.IdentityN"(%others, %words) : ({NAME}, {NAME}) -> ({NAME}, {NAME})',
        fill_op(path="%0#1"),
    ),
    "call": main(call("%words"), beside=CALLEE),
    "two calls": main(call("%words"), call("%words", "%second"), beside=CALLEE),
    "branch": main(
        '"tf.If"(%c, %table, %words) {then_branch = @fill, else_branch = @fill} : () -> ()',
        parameters="%c: tensor<i1>",
        beside=CALLEE,
    ),
    "result of a recursive call": main(
        f'%path = "tf.PartitionedCall"(%words) {{f = @"a b"}} : ({NAME}) -> {NAME}',
        FILL,
        beside=f"""func.func private @"a b"(%x: {NAME}) -> {NAME} {{
            %y = call @"a b"(%x) : ({NAME}) -> {NAME}
            return %x : {NAME} }}""",
    ),
    "region": main(
        f'"tf_device.cluster"() ({{ {fill_op(path="%words")} tf_device.return }}) : () -> ()'
    ),
    "latest assignment": main(
        VARIABLE, assign("%others"), assign("%words"), READ, assign("%others"), FILL
    ),
    "assigned in another function": main(
        VARIABLE, assign("%words"), beside=main(VARIABLE, READ, FILL).replace("@main", "@later")
    ),
    "initial value": main(READ, FILL, parameters=BOUND, beside=GLOBAL.replace("others", "words")),
    "initial value replaced": main(assign("%words"), READ, FILL, parameters=BOUND, beside=GLOBAL),
    "long chain": main(
        *(f'%{n + 1} = "tf.Identity"(%{n or "words"}) : ({NAME}) -> {NAME}' for n in range(2000)),
        fill_op(path="%2000"),
    ),
}
UNKNOWN = {
    "argument of @main, which is public": main(FILL, parameters=f"%path: {NAME}"),
    "argument of @fill, which is public": main(
        call("%words"), beside=CALLEE.replace("private ", "")
    ),
    "its table is an argument": main(fill_op("%t", "%words"), parameters=f"%t: {HANDLE}"),
    "nothing calls": CALLEE,
    "which MapDataset calls": main(
        call("%words"), '%0 = "tf.MapDataset"() {f = @fill} : () -> tensor<i1>', beside=CALLEE
    ),
    "result of StringJoin": main(f'%path = "tf.StringJoin"(%words) : ({NAME}) -> {NAME}', FILL),
    "not defined here": main(
        f"%path = call @outside() : () -> {NAME}", FILL, beside="func.func private @outside()"
    ),
    "may be 'others.txt' or 'words.txt'": main(
        call("%words"), call("%others", "%second"), beside=CALLEE
    ),
    "its file may be": main(READ, assign("%words"), FILL, parameters=BOUND, beside=GLOBAL),
    "file may be": main(
        VARIABLE,
        assign("%words"),
        READ,
        FILL,
        beside=main(VARIABLE, assign("%others")).replace("@main", "@meanwhile"),
    ),
    "never assigns": main(VARIABLE, READ, FILL),
    "other ops may change": main(
        VARIABLE, assign("%words"), f'"tf.Other"(%v) : ({HANDLE}) -> ()', READ, FILL
    ),
    "bound to @v, which is not defined": main(READ, FILL, parameters=BOUND),
    "argument of a block": main("cf.br ^next(%others : i1)", f"^next(%path: {NAME}):", FILL),
    "with other entries": main(fill_op(path="%words"), fill_op(path="%others")),
    "different types": main(
        f"%ids = {table_op('i64')}", call("%words"), call("%words", "%ids"), beside=CALLEE
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_file_name_is_followed(name):
    assert imported(inline_mlir(KNOWN[name])) == [WORDS]


@pytest.mark.parametrize("reason", UNKNOWN)
def test_op_is_left_with_the_reason(reason):
    with pytest.warns(HloWarning, match=reason):
        assert inline_mlir(UNKNOWN[reason]) == UNKNOWN[reason]


@pytest.mark.parametrize("form", ["module {{\n{}\n}}\nmodule {{\n{}\n}}", "{}\n// -----\n{}"])
def test_each_module_has_its_own_names(form):
    text = form.format(*(main(call(name), beside=CALLEE) for name in ("%words", "%others")))
    assert imported(inline_mlir(text)) == [WORDS, OTHERS]


def test_op_that_is_left_does_not_stop_the_others():
    text = main(FILL, fill_op("%second", "%others"), parameters=f"%path: {NAME}")
    with pytest.warns(HloWarning) as caught:
        assert imported(inline_mlir(text, file="in.mlir")) == [OTHERS]
    assert [(w.message.file, w.message.line) for w in caught] == [("in.mlir", 6)]
