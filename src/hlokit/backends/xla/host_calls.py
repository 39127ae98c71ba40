"""Custom calls that XLA cannot run itself: plugins, stubs and JAX's Python callbacks.

Each becomes one of jaxlib's own callbacks. The worker hands its operands to this process, where
the user's functions are, and waits for the result.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlokit.backends.interface import RunOptions
from hlokit.backends.stand_ins import announce, is_callback_transfer, is_skipped, stand_in
from hlokit.backends.xla.lowering import platform_kind
from hlokit.custom_calls.functions import kernel_function, supplied_function, supplied_targets
from hlokit.custom_calls.kernel_names import supplied_as
from hlokit.custom_calls.mosaic import REPORT
from hlokit.custom_calls.targets import Function, Target, target_of
from hlokit.errors import RunError
from hlokit.fake_data.values import fake_value
from hlokit.ir.instruction import Instruction
from hlokit.ir.literal import Literal
from hlokit.ir.module import Module
from hlokit.ir.shape import Shape
from hlokit.ir.sweep import sweep
from hlokit.ir.value import TOKEN, Array, build_value, leaves
from hlokit.passes.custom_call_expander import custom_call_expander
from hlokit.passes.rewriting import dropping_orphans, make, rewrite

_TARGETS = {"cpu": "xla_ffi_python_cpu_callback", "gpu": "xla_ffi_python_gpu_callback"}
_OF_A_TPU = "xla_python_tpu_callback"


class HostCalls:
    """`module` is the given one, or a copy whose calls are numbered callbacks."""

    def __init__(self, module: Module, options: RunOptions, platform: str) -> None:
        self._options = options
        self._platform = platform_kind(platform)
        self._served: list[tuple[Instruction, Function | None]] = []
        # A call whose change spoils a schedule.
        self.rewritten = next(filter(is_callback_transfer, module.instructions()), None)
        self.module = module = _without_transfers(module) if self.rewritten else module
        if kernels := _foreign_kernels(module, options, platform):
            self.rewritten = self.rewritten or kernels[0]
            self.module = module = module.clone()
            _expand_kernels(module, options, platform)
        if not (calls := _chosen(module, options, platform)):
            return
        supplied = supplied_targets(options.custom_calls)
        lacking = (each for each in calls if not target_of(each).on_host)
        announce([each for each in lacking if not supplied_as(each, supplied)], options)
        self.module = module.clone()
        originals = dict(zip(_chosen(self.module, options, platform), calls))
        with dropping_orphans(self.module):
            for computation in self.module.reachable():
                sweep(computation, lambda each: self._rule(each, originals), control_edges=True)

    @property
    def answered(self) -> tuple[bool, ...]:
        """For each callback, whether the worker must ask. The others do nothing."""
        return tuple(function is not None for _, function in self._served)

    def answer(self, number: int, arrays: Sequence[Array]) -> list[Array]:
        call, function = self._served[number]
        assert function is not None
        remaining = iter(arrays)
        operands = (build_value(each.shape, lambda _: next(remaining)) for each in call.operands)
        return [each for each in leaves(function(*operands)) if each is not TOKEN]

    def _rule(
        self, call: Instruction, originals: dict[Instruction, Instruction]
    ) -> list[Instruction] | None:
        if (original := originals.pop(call, None)) is None:
            return None
        function = supplied_function(original, self._options.custom_calls)
        if function is None and target_of(call).on_host:
            function = kernel_function(original)
        elif function is None and not is_skipped(call):
            function = stand_in(original, self._options)
        target = _TARGETS.get(self._platform)
        config = f"{{index = {len(self._served)} : ui64}}"
        if call["custom_call_target"] == target and _is_as_jax_writes_it(call):
            self._served.append((original, function))
            call["backend_config"] = config
            return None
        self.rewritten = self.rewritten or original
        if function is None:
            return [_assembled(call, call.shape, [])]
        operands = [part for each in call.operands for part in _parts(each) if part.shape.is_array]
        shapes = [leaf.plain for _, leaf in call.shape.leaves() if leaf.is_array]
        if target is None or not all(each.shape.is_static for each in (call, *call.operands)):
            what = "with dynamic shapes" if target else f"on a {self._platform.upper()}"
            message = f"'{call.name}': XLA cannot call Python {what}: use the builtin backend"
            raise RunError(message, **original.locate())
        self._served.append((original, function))
        new = make(
            call,
            "custom-call",
            shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes),
            *operands,
            custom_call_target=target,
            api_version="API_VERSION_TYPED_FFI",
            backend_config=config,
            operand_layout_constraints=[each.shape.plain for each in operands],
            custom_call_has_side_effect=call["custom_call_has_side_effect"],
            sharding=call["sharding"] if call.shape.is_array or not shapes else None,
        )
        return [new, _assembled(call, call.shape, _parts(new)[::-1])]


def without_host_calls(module: Module, options: RunOptions, platform: str) -> Module:
    """A copy that needs no Python: a stub's results are constants, and so are those of a callback,
    which a run must therefore not reach unless it is stubbed."""
    module = _without_transfers(module)
    _expand_kernels(module, options, platform)
    calls = set(_chosen(module, options, platform))

    def rule(call: Instruction) -> Instruction | None:
        if call not in calls:
            return None
        if target := supplied_as(call, supplied_targets(options.custom_calls)):
            message = f"'{call.name}': a script cannot hold the plugin's function for '{target}'"
            raise RunError(message, **call.locate())
        if call["custom_call_target"] == REPORT:  # of a kernel's fault, which is taken to be none
            return make(call, "constant", call.shape, literal=Literal(call.shape, b"\0"))
        if target_of(call).on_host and any(leaf.is_array for _, leaf in call.shape.leaves()):
            return None  # which a stub would get wrong
        literals = (
            Literal.from_value(each)
            for each in leaves(fake_value(call.shape, (options.seed,)))
            if each is not TOKEN
        )
        constants = [make(call, "constant", each.shape, literal=each) for each in literals]
        return _assembled(call, call.shape, constants[::-1])

    rewrite(module, rule, control_edges=True)
    return module


def _without_transfers(module: Module) -> Module:
    """A copy in which a TPU's callbacks are custom calls, as on other platforms."""
    module = module.clone()
    transfers = set(filter(is_callback_transfer, module.instructions()))
    skipped = set(filter(is_skipped, transfers))

    def filled(old: Instruction, shape: Shape) -> Instruction:
        return make(old, "constant", shape, literal=Literal.from_value(fake_value(shape, (0,))))

    def rule(old: Instruction) -> Instruction | None:
        if old not in transfers:
            return None
        if old.opcode.endswith("-done"):
            data, _, token = (
                make(old, "get-tuple-element", shape, old.operands[0], index=at)
                for at, shape in enumerate(old.operands[0].shape.tuple_shapes)
            )
            return (
                token if old.opcode == "send-done" else make(old, "tuple", old.shape, data, token)
            )
        shape, context, _ = old.shape.tuple_shapes
        token = old.operands[-1]
        if old.opcode == "send":
            data = old.operands[0]
        elif old in skipped:
            data = filled(old, shape)
            token = make(old, "custom-call", token.shape, token, custom_call_target=_OF_A_TPU)
        else:
            data = make(old, "custom-call", shape, custom_call_target=_OF_A_TPU)
        return make(old, "tuple", old.shape, data, filled(old, context), token)

    if transfers:
        rewrite(module, rule, control_edges=True)
        for each in module.instructions():  # those of the transfer were copied to its readers
            if "_xla_host_transfer_handler_name" in dict(each["frontend_attributes"]):
                each["sharding"] = each["frontend_attributes"] = None
    return module


def _foreign_kernels(module: Module, options: RunOptions, platform: str) -> list[Instruction]:
    """The user's kernels that this platform cannot run, and that no plugin supplies."""
    supplied = supplied_targets(options.custom_calls)
    kernels = (each for each in module.instructions() if target_of(each).users_code)
    foreign = (each for each in kernels if target_of(each).platform != platform_kind(platform))
    return [each for each in foreign if not supplied_as(each, supplied)]


def _expand_kernels(module: Module, options: RunOptions, platform: str) -> None:
    """Sooner than other custom calls, because they call Python to report a fault."""
    if kernels := set(_foreign_kernels(module, options, platform)):
        custom_call_expander(module, kernels.__contains__)


def _chosen(module: Module, options: RunOptions, platform: str) -> list[Instruction]:
    """A registered function leaves XLA its own kernel for a target that it is known to have, so
    that the two can be compared."""
    chosen, supplied = [], supplied_targets(options.custom_calls)
    for call in (each for computation in module.reachable() for each in computation):
        if call.opcode != "custom-call":
            continue
        target = target_of(call)
        is_unknown = target == Target()
        is_foreign = is_unknown or target.platform not in (None, platform_kind(platform))
        if (
            target.callback
            or target.on_host
            or supplied_as(call, options.custom_calls)
            or (is_foreign and supplied_as(call, supplied))
            or (is_unknown and options.stub_custom_calls)
        ):
            chosen.append(call)
    return chosen


def _is_as_jax_writes_it(call: Instruction) -> bool:
    """Flat and row-major, which is all that jaxlib's callback understands."""
    shapes = [
        *(call["operand_layout_constraints"] or (each.shape for each in call.operands)),
        *(call.shape.tuple_shapes if call.shape.is_tuple else [call.shape]),
    ]
    return call["api_version"] == "API_VERSION_TYPED_FFI" and all(
        not each.is_tuple and each.is_static and (each is each.plain) for each in shapes
    )


def _parts(value: Instruction) -> list[Instruction]:
    if not value.shape.is_tuple:
        return [value]
    return [
        part
        for at, shape in enumerate(value.shape.tuple_shapes)
        for part in _parts(make(value, "get-tuple-element", shape, value, index=at))
    ]


def _assembled(call: Instruction, shape: Shape, stack: list[Instruction]) -> Instruction:
    if shape.is_tuple:
        parts = [_assembled(call, part, stack) for part in shape.tuple_shapes]
        return make(call, "tuple", shape, *parts)
    if not shape.is_array:
        tokens = (each for each in call.operands if each.shape is shape)
        return make(call, "after-all", shape, *tokens)
    value = stack.pop()
    return value if value.shape is shape else make(call, "copy", shape, value)
