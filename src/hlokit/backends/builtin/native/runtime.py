"""Compiling LLVM's text, and what compiled code needs around it: its entry, polling, threads.

Compiled code is called with the interpreter's lock held and releases it itself. After each few
milliseconds of work it takes the lock again to call a Python function, which lets signal handlers
run; if that raises, it returns at once and ctypes passes the exception on.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import functools
import os
import re
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from hlokit.backends.builtin.native.ir_builder import Code, Register
from hlokit.forking import fork_safe
from hlokit.ir.value import Array

MOST_LOOPS = 32
PROGRESS_BYTES = 16 * (MOST_LOOPS + 4)
"""Scratch memory starts with two i64 for each running loop: its number plus 1, and its round.
Then come two for a callback that is due: its number plus 1, and the address of its pointers."""

_FUEL = 1 << 25  # instructions between polls
_DATA_OFFSET = object.__basicsize__  # of a NumPy array's pointer, which NumPy's ABI fixes
_ITEMS_OFFSET = tuple.__basicsize__
_UNIT_LINES = 3000  # that LLVM is given at a time, unless one function has more
_ACCESSES = 24  # between fences
_LABEL_OR_ACCESS = re.compile(r"(?m)^(\S+:$|(store|call void @llvm.memcpy|\S+ = load ptr).*)")
_FENCE = 'fence syncscope("singlethread") seq_cst'
_ENTRY = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.py_object, ctypes.c_void_p)
_LOCK = fork_safe(threading.RLock())
_PART = "ptr %arrays, ptr %scratch, ptr %progress, ptr %context, ptr %pool, ptr %fuel"

CHECKPOINT: contextvars.ContextVar[Callable[[], object]] = contextvars.ContextVar(
    "compiling", default=lambda: None
)
"""Is called now and then while a region is compiled, and raises to give that up."""

# A context is the thread's state, the Python function to poll, and the threads' own fuel.
_POLLING = """
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallNoArgs(ptr)
declare void @Py_DecRef(ptr)
define internal i1 @poll(ptr %context) cold noinline {
  %state = load ptr, ptr %context
  call void @PyEval_RestoreThread(ptr %state)
  %slot = getelementptr i64, ptr %context, i64 1
  %check = load ptr, ptr %slot
  %answer = call ptr @PyObject_CallNoArgs(ptr %check)
  call void @Py_DecRef(ptr %answer)
  call ptr @PyEval_SaveThread()
  %going = icmp ne ptr %answer, null
  ret i1 %going
}
"""
DECLARATIONS = f"{_POLLING}declare i1 @hlokit_share(ptr, ptr, ptr, ptr, i64, i64)"


def entry(body: str, arrays: int) -> str:
    """The function of a tuple of arrays and scratch memory, a function to poll, and a pool."""
    return f"""define void @region(ptr %arrays, ptr %check, ptr %pool) {{
%context = alloca [3 x i64]
%fuel = alloca i64
store i64 {_FUEL}, ptr %fuel
{pointer_to("%progress", f"%array{arrays}")}
%beyond = getelementptr i8, ptr %progress, i64 63
%scratch = call ptr @llvm.ptrmask.p0.i64(ptr %beyond, i64 -64)
%check.slot = getelementptr i64, ptr %context, i64 1
%fuel.slot = getelementptr i64, ptr %context, i64 2
store ptr %check, ptr %check.slot
store i64 {_FUEL}, ptr %fuel.slot
store i64 0, ptr %progress
%state = call ptr @PyEval_SaveThread()
store ptr %state, ptr %context
{body}
br label %end
end:
call void @PyEval_RestoreThread(ptr %state)
ret void
}}"""


def part(body: str, number: int) -> str:
    """A function for a stretch of the entry's code. It tells whether the run goes on."""
    return f"""define internal i1 @part{number}({_PART}.outside) noinline {{
%fuel = alloca i64
{copy("ptr %fuel", "ptr %fuel.outside", "i64 8")}
{body}
{copy("ptr %fuel.outside", "ptr %fuel", "i64 8")}
ret i1 1
end:
ret i1 0
}}"""


def call_part(code: Code, number: int) -> None:
    _go_on_if(code, code.ordered("i1", 1, f"call i1 @part{number}({_PART})"))


def calls_part(text: str) -> bool:
    return "call i1 @part" in text


def pointer_to(name: str, place: str) -> str:
    """Defines `name` as a global, or as the data of `%arrayN`, which is in the entry's tuple."""
    if not place.startswith("%array"):
        return f"{name} = getelementptr i8, ptr {place}, i64 0"
    offset = _ITEMS_OFFSET + 8 * int(place.removeprefix("%array"))
    return f"""{name}.item = getelementptr i8, ptr %arrays, i64 {offset}
{name}.object = load ptr, ptr {name}.item
{name}.field = getelementptr i8, ptr {name}.object, i64 {_DATA_OFFSET}
{name} = load ptr, ptr {name}.field"""


def copy(to: Register | str, source: Register | str, count: str) -> str:
    return f"call void @llvm.memcpy.p0.p0.i64({to}, {source}, {count}, i1 0)"


def share_out(code: Code, function: str, tasks: int, work: int, *, in_order: bool) -> None:
    """Runs each task of a nest, which is about `work` instructions."""
    pool = "null" if in_order else "%pool"
    arguments = f"ptr %context, ptr {pool}, ptr {function}, ptr %pointers, i64 {tasks}, i64 {work}"
    _go_on_if(code, code.ordered("i1", 1, f"call i1 @hlokit_share({arguments})"))


def call_back(code: Code, number: int) -> None:
    for field, value in enumerate((f"i64 {number + 1}", "ptr %pointers")):
        text = f"getelementptr i64, ptr %progress, i64 {2 * MOST_LOOPS + field}"
        code.emit(f"store {value}, {code.ordered('ptr', 1, text)}")
    _go_on_if(code, code.ordered("i1", 1, "call i1 @poll(ptr %context)"))


def request_in(scratch: Array) -> memoryview:
    """The two numbers of `call_back`, with none due."""
    request = scratch[16 * MOST_LOOPS :][:16].data.cast("q")
    request[0] = 0
    return request


def shares_out(text: str) -> bool:
    return "call i1 @hlokit_share" in text


def _go_on_if(code: Code, going: Register) -> None:
    label = code.fresh("G")
    code.emit(f"br {going}, label %{label}, label %end", f"{label}:")


class Progress:
    """The code that keeps a loop's place where Python can read it, and that polls. A loop without
    a number is part of some other op, and only polls."""

    def __init__(self, code: Code, depth: int, number: int | None) -> None:
        self.code = code
        self.depth = None if number is None else depth
        self.round = code.variable(code.constant("i64", 0))
        for field, value in enumerate(() if number is None else (number + 1, 0, 0)):
            self._record(field, code.constant("i64", value))

    def _record(self, field: int, value: Register) -> None:
        if self.depth is not None:
            text = f"getelementptr i64, ptr %progress, i64 {2 * self.depth + field}"
            self.code.emit(f"store {value}, {self.code.ordered('ptr', 1, text)}")

    def advance(self, work: int) -> None:
        code = self.code
        with code.fence():
            self.round.set(following := self.round.get() + 1)
            self._record(1, following)
            fuel = code.ordered("i64", 1, "load i64, ptr %fuel") - min(work, _FUEL)
            code.emit(f"store {fuel}, ptr %fuel")
            with code.when(fuel.test("slt", 0)):
                code.emit(f"store i64 {_FUEL}, ptr %fuel")
                _go_on_if(code, code.ordered("i1", 1, "call i1 @poll(ptr %context)"))

    def end(self) -> None:
        self._record(0, self.code.constant("i64", 0))


def running_loops(scratch: Array) -> Iterator[tuple[int, int]]:
    """The number and the iteration of each, outermost first."""
    for number, iteration in scratch[: 16 * MOST_LOOPS].view("i8").reshape(-1, 2).tolist():
        if not number:
            return
        yield number - 1, iteration


@functools.cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def has_half() -> bool:
    """Whether the host converts f16 itself. Otherwise LLVM calls routines that may be missing."""
    return "+f16c" in _host()[2] or llvm.get_process_triple().startswith(("aarch64", "arm64"))


def accumulators() -> int:
    """How many vectors of 64 bytes fill three quarters of the host's registers."""
    return 24 if "+avx512f" in _host()[2] else 6


def _load(text: str, *, quickly: bool) -> Any:
    llvm.check_jit_execution()  # where the system forbids it, LLVM says nothing and we would crash
    target, name, features = _host()
    for symbol in set(re.findall(r"^declare \w+ @(Py\w+)", text, re.MULTILINE)):
        address = ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value
        llvm.add_symbol(symbol, address)
    level = 0 if quickly else 2
    machine = target.create_target_machine(cpu=name, features=features, opt=level, jit=True)
    engine = None
    for unit in _units(text):
        CHECKPOINT.get()()
        # No unwind tables: one module's code can lie on both sides of another's, and a recent
        # libgcc crashes on tables whose ranges overlap.
        unit = re.sub(r"(?m)^(define .*) \{$", r"\1 nounwind {", unit)
        module = llvm.parse_assembly(_fenced(unit))
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        if engine is None:
            engine = llvm.create_mcjit_compiler(module, machine)
        else:
            engine.add_module(module)
        with _without_strength_reduction():
            engine.finalize_object()
    return engine


@contextlib.contextmanager
def _without_strength_reduction() -> Iterator[None]:
    """It takes a third of LLVM's time, and our loops are no faster for it. The switch is the whole
    process's, and Numba may be using it too."""
    llvm.set_option("hlokit", "--disable-lsr=true")
    try:
        yield
    finally:
        llvm.set_option("hlokit", "--disable-lsr=false")


def _fenced(text: str) -> str:
    """LLVM compares each access to memory with all the others between two labels, unless fences
    part them. These become no machine code."""
    count = 0

    def fence(found: re.Match[str]) -> str:
        nonlocal count
        count = 0 if found[0].endswith(":") else count + 1
        return found[0] if count % _ACCESSES or not count else f"{found[0]}\n{_FENCE}"

    return _LABEL_OR_ACCESS.sub(fence, text)


def _units(text: str) -> Iterator[str]:
    """Modules of a few functions each, since nothing can interrupt LLVM's work on one.

    In `text`, each function comes after those that it calls.
    """
    if text.count("\n") <= _UNIT_LINES:
        yield text
        return
    heads: dict[str, str] = {}  # for each name, what another module needs in order to use it
    functions: dict[str, str] = {}
    lines = 0
    for item in re.split(r"\n+(?=define |declare |@)", text.strip()):
        name = "@" + re.findall(r"@([\w.]+)", head := item.partition("\n")[0])[0]
        if head.startswith("define"):
            head = re.sub(r"^define( internal)?| \{$", "", head)
            functions[name], head = item.replace("define internal", "define", 1), f"declare{head}"
            lines += item.count("\n")
        heads[name] = head
        if lines > _UNIT_LINES or name == "@region":
            body = "\n".join(functions.values())
            used = set(re.findall(r"@[\w.]+", body)).difference(functions)
            yield "\n".join((*(heads.get(each, "") for each in sorted(used)), body))
            functions, lines = {}, 0


@functools.lru_cache(maxsize=128)  # the layers of a model are often the same text
def compile_region(text: str, *, quickly: bool) -> Callable[..., None]:
    """`quickly` takes a third of the time, for code that takes up to three times as long."""
    with _LOCK:
        if shares_out(text):
            _threads()
        engine = _load(text, quickly=quickly)
    function: Any = _ENTRY(engine.get_function_address("region"))
    function.engine = engine  # which owns the code
    return function  # type: ignore[no-any-return]


@functools.cache
def _threads() -> Any:
    text = Path(__file__).with_name("threads.ll").read_text().replace("FUEL", str(_FUEL))
    pause = "call void @llvm.x86.sse2.pause()" if "+sse2" in _host()[2] else "fence seq_cst"
    engine = _load(_POLLING + text.replace("PAUSE", pause), quickly=True)
    llvm.add_symbol("hlokit_share", engine.get_function_address("share"))
    _keep_for_ever(engine)
    return engine


def _keep_for_ever(held: object) -> None:
    """Workers still use it while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


_POOLS: dict[int, int] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOLS.clear)


def pool(threads: int) -> int | None:
    """The address of the pool that brings a caller up to that many threads."""
    if threads > 1 and threads not in _POOLS:
        with _LOCK:
            if threads not in _POOLS:
                memory = (ctypes.c_int64 * (32 + 8 * threads))()  # laid out in threads.ll
                _keep_for_ever(memory)
                start = ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
                start(_threads().get_function_address("start"))(memory, threads - 1)
                _POOLS[threads] = ctypes.addressof(memory)
    return _POOLS.get(threads)
