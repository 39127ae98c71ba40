"""Random modules whose answers are exact, so that any difference between engines is a fault.

Floats are made small integers before they are summed, and indices are left as wild as they come.
"""

import math

import numpy as np

from hlokit.ir.attributes import (
    ConvolutionDimensions,
    PaddingDimension,
    SliceDimension,
    WindowDimension,
)
from hlokit.ir.element_type import ELEMENT_TYPES
from hlokit.ir.shape import Shape
from hlokit.ops.builder import Builder

FLOATS = [ELEMENT_TYPES[name] for name in "f32 f64 bf16 f16".split()]
INTEGERS = [ELEMENT_TYPES[name] for name in "s32 s8 s16 s64 u8 u16 u32 u64".split()]
PRED, S8, S32 = (ELEMENT_TYPES[name] for name in ("pred", "s8", "s32"))
_BITWISE = "and or xor maximum minimum not"
_ON_INTEGERS = (
    f"{_BITWISE} add subtract multiply divide remainder negate popcnt count-leading-zeros "
    "shift-left shift-right-logical shift-right-arithmetic"
)
_ON_FLOATS = "add subtract multiply divide negate abs sqrt floor ceil sign round-nearest-even"
_UNARY = "not negate popcnt count-leading-zeros abs sqrt floor ceil sign round-nearest-even".split()
_MOST_ELEMENTS = 400_000


def random_module(random, steps=12, sizes=(1, 2, 3, 5, 8, 16, 19, 37)):
    """A module and its arguments."""
    maker = _Maker(random, sizes, 0)
    shapes = [Shape.array(maker.any_type(), maker.any_dimensions()) for _ in range(3)]
    maker.pool += map(maker.b.parameter, shapes)
    maker.grow(steps)
    results = {*maker.pool[-3:], *random.sample(maker.pool, 2)}
    module = maker.b.build_module(maker.b.tuple(*(each for each in maker.pool if each in results)))
    generator = np.random.default_rng(random.randrange(100))
    return module, [random_array(generator, shape) for shape in shapes]


def random_array(generator, shape):
    """Mostly small numbers, and some of every bit pattern."""
    dtype, size = shape.element_type.dtype, shape.size
    small = generator.integers(-3, 12, size).astype(dtype)
    if shape.element_type is PRED:
        return (generator.random(size) < 0.5).reshape(shape.dimensions)
    wild = np.frombuffer(generator.bytes(shape.nbytes), dtype)
    return np.where(generator.random(size) < 0.8, small, wild).reshape(shape.dimensions)


def _scalar_function(opcode, element_type):
    b = Builder(opcode)
    x, y = (b.parameter(Shape.array(element_type)) for _ in range(2))
    return b.build(y if opcode == "replace" else b.op(opcode, x, y))


class _Maker:
    def __init__(self, random, sizes, depth):
        self.random, self.sizes, self.depth = random, sizes, depth
        self.b = Builder(f"depth{depth}")
        self.pool = []
        self.detours = random.random() < 0.4

    def any_type(self):
        return self.random.choice([*FLOATS, *FLOATS[:1] * 2, *INTEGERS, S32, PRED])

    def any_dimensions(self):
        dimensions = [self.random.choice(self.sizes) for _ in range(self.random.randrange(4))]
        return dimensions if math.prod(dimensions) <= _MOST_ELEMENTS else dimensions[:1]

    def any_axes(self, x):
        axes = range(x.shape.rank)
        return sorted(self.random.sample(axes, self.random.randint(0, len(axes))))

    def pick(self):
        return self.random.choice(self.pool[-3:] if self.random.random() < 0.6 else self.pool)

    def fit(self, element_type, dimensions):
        """Some value of the pool, converted and cut or repeated to a shape."""
        shape, b = Shape.array(element_type, dimensions), self.b
        same = [each for each in self.pool if each.shape.plain is shape]
        if same and self.random.random() < 0.7:
            return self.random.choice(same[-4:])
        x = self.pick()
        copies = -(-shape.size // x.shape.size)
        x = b.broadcast(
            x, dimensions=range(1, x.shape.rank + 1), shape=[copies, *x.shape.dimensions]
        )
        x = b.reshape(x, shape=[x.shape.size])
        start = self.random.randint(0, x.shape.size - shape.size)
        x = b.slice(x, [SliceDimension(start, start + shape.size)])
        return b.convert(b.reshape(x, shape=dimensions), element_type=element_type)

    def like(self, x):
        return self.fit(x.shape.element_type, x.shape.dimensions)

    def indices(self, dimensions=(), element_type=None):
        return self.fit(element_type or self.random.choice(INTEGERS), dimensions)

    def tame(self, x):
        """Sums of these are exact in any order."""
        if not x.shape.element_type.is_float:
            return x
        bits = self.b.convert(x, element_type=S8)
        small = self.b.and_(bits, self.b.constant(3, bits.shape))
        return self.b.convert(small, element_type=x.shape.element_type)

    def reducer(self, x, *others):
        element_type = x.shape.element_type
        names = ["add", "maximum", "minimum"] if element_type is not PRED else ["and", "or", "xor"]
        if element_type.is_integer:
            names += ["multiply", "and", "xor", *others]
        return _scalar_function(self.random.choice(names), element_type)

    def grow(self, steps):
        moves = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        moves += [self.make_elementwise] * 5 + [self.make_update]
        for _ in range(steps):
            made = self.random.choice(moves)(self.pick())
            for each in made if isinstance(made, list) else [made]:
                if each is not None and 0 < each.shape.size <= _MOST_ELEMENTS:
                    self.pool.append(each)

    def make_elementwise(self, x):
        element_type = x.shape.element_type
        names = _ON_FLOATS if element_type.is_float else _ON_INTEGERS
        opcode = self.random.choice((_BITWISE if element_type is PRED else names).split())
        return self.b.op(opcode, x) if opcode in _UNARY else self.b.op(opcode, x, self.like(x))

    def make_selection(self, x):
        direction = self.random.choice("EQ NE LT LE GT GE".split())
        test = self.b.compare(x, self.like(x), direction)
        return [test, self.b.select(test, self.like(x), x)]

    def make_conversion(self, x):
        return self.b.convert(x, element_type=self.any_type())

    def make_detour(self, x):
        """Through a type that the native tier leaves to NumPy, which cuts a region in two."""
        if self.detours:
            narrow = self.b.convert(x, element_type=ELEMENT_TYPES["s4"])
            return self.b.convert(narrow, element_type=x.shape.element_type)

    def make_iota(self, x):
        if x.shape.rank:
            return self.b.iota(
                self.random.randrange(x.shape.rank), shape=Shape.array(S32, x.shape.dimensions)
            )

    def make_broadcast(self, x):
        at, dimensions = self.random.randint(0, x.shape.rank), list(x.shape.dimensions)
        dimensions.insert(at, self.random.choice(self.sizes))
        kept = [axis for axis in range(len(dimensions)) if axis != at]
        return self.b.broadcast(x, dimensions=kept, shape=dimensions)

    def make_transpose(self, x):
        return self.b.transpose(x, self.random.sample(range(x.shape.rank), x.shape.rank))

    def make_reshape(self, x):
        return self.b.reshape(x, shape=self.random.sample(x.shape.dimensions, x.shape.rank))

    def make_reverse(self, x):
        return self.b.reverse(x, self.any_axes(x))

    def make_slice(self, x):
        cuts = [
            SliceDimension(self.random.randrange(size) // 2, size, self.random.choice([1, 1, 2, 5]))
            for size in x.shape.dimensions
        ]
        return self.b.slice(x, cuts)

    def make_pad(self, x):
        edge = self.random.randint
        padding = [
            PaddingDimension(edge(-(size // 2), 3), edge(-(size // 2), 3), edge(0, 2) // 2)
            for size in x.shape.dimensions
        ]
        return self.b.pad(x, self.fit(x.shape.element_type, ()), padding)

    def make_concatenate(self, x):
        if x.shape.rank:
            return self.b.concatenate(x, self.like(x), x, [self.random.randrange(x.shape.rank)])

    def box(self, x):
        element_type = self.random.choice(INTEGERS)
        starts = [self.indices((), element_type) for _ in x.shape.dimensions]
        return starts, [self.random.randint(1, size) for size in x.shape.dimensions]

    def make_dynamic_slice(self, x):
        starts, sizes = self.box(x)
        return self.b.dynamic_slice(x, *starts, sizes) if starts else None

    def make_update(self, x):
        starts, sizes = self.box(x)
        return self.b.dynamic_update_slice(x, self.fit(x.shape.element_type, sizes), *starts)

    def windows(self, x):
        """Indices, a window's sizes, and the indexed, dropped and batching dimensions."""
        axes = self.random.sample(range(x.shape.rank), x.shape.rank)
        batching = [axes.pop()] if len(axes) > 1 and self.random.random() < 0.3 else []
        indexed = axes[: self.random.randint(1, len(axes))]
        sizes = [self.random.choice([1, size, min(size, 3)]) for size in x.shape.dimensions]
        sizes = [1 if axis in batching else size for axis, size in enumerate(sizes)]
        dropped = sorted(axis for axis in axes if sizes[axis] == 1 and self.random.random() < 0.7)
        count = x.shape.dimensions[batching[0]] if batching else self.random.choice(self.sizes[:7])
        window = [size for axis, size in enumerate(sizes) if axis not in dropped + batching]
        at = self.random.randint(0, len(window))
        window_axes = [axis for axis in range(len(window) + 1) if axis != at]
        window.insert(at, count)
        indices = self.indices([count, len(indexed)])
        return indices, sizes, window, window_axes, indexed, dropped, batching

    def make_gather(self, x):
        if not x.shape.rank:
            return None
        indices, sizes, _, window_axes, indexed, dropped, batching = self.windows(x)
        return self.b.gather(
            *(x, indices, window_axes, dropped, indexed, 1, sizes),
            operand_batching_dims=batching,
            start_indices_batching_dims=[0] * len(batching),
        )

    def make_scatter(self, x):
        if not x.shape.rank:
            return None
        indices, _, window, window_axes, indexed, dropped, batching = self.windows(x)
        if math.prod(window) > _MOST_ELEMENTS:
            return None
        new = self.tame(self.fit(x.shape.element_type, window))
        return self.b.scatter(
            *(self.tame(x), indices, new, window_axes, dropped, indexed, 1),
            to_apply=self.reducer(x, "replace", "subtract"),
            input_batching_dims=batching,
            scatter_indices_batching_dims=[0] * len(batching),
        )

    def folded(self, x):
        return self.tame(x), self.tame(self.fit(x.shape.element_type, ()))

    def make_reduce(self, x):
        return self.b.reduce(*self.folded(x), self.any_axes(x), self.reducer(x, "subtract"))

    def window(self, reverses=False):
        size, stride, base, dilation = (self.random.choice([1, 1, 2, 3]) for _ in range(4))
        low, high = (self.random.choice([0, 0, 1, 2]) for _ in range(2))
        reversal = reverses and self.random.random() < 0.3
        return WindowDimension(size, stride, low, high, (base + 1) // 2, dilation, reversal)

    def make_reduce_window(self, x):
        if 0 < x.shape.rank <= 3:
            window = [self.window() for _ in x.shape.dimensions]
            return self.b.reduce_window(*self.folded(x), window=window, to_apply=self.reducer(x))

    def make_dot(self, x):
        if x.shape.element_type is PRED:
            return None
        axes = self.any_axes(x)
        self.random.shuffle(axes)
        batch = self.random.randint(0, len(axes)) // 2
        dimensions = [x.shape.dimensions[axis] for axis in axes] + [self.random.choice(self.sizes)]
        if x.shape.size * dimensions[-1] > 10 * _MOST_ELEMENTS:
            return None
        order = self.random.sample(range(len(dimensions)), len(dimensions))
        y = self.fit(x.shape.element_type, [dimensions[axis] for axis in order])
        partners = [order.index(at) for at in range(len(axes))]
        return self.b.dot(
            *(self.tame(x), self.tame(y)),
            lhs_batch_dims=axes[:batch],
            lhs_contracting_dims=axes[batch:],
            rhs_batch_dims=partners[:batch],
            rhs_contracting_dims=partners[batch:],
        )

    def make_convolution(self, x):
        if x.shape.element_type is PRED:
            return None
        window = [self.window(reverses=True) for _ in range(self.random.randint(1, 2))]
        groups, channels, features = (self.random.choice([1, 2, 3, 16]) for _ in range(3))
        by_batch = self.random.random() < 0.2
        roles = (
            [2 * groups, channels] if by_batch else [2, groups * channels],
            [channels, groups * features],
        )
        sizes = ([self.random.randint(5, 20) for _ in window], [each.size for each in window])
        orders = [self.random.sample(range(2 + len(window)), 2 + len(window)) for _ in range(3)]
        operands = [
            self.tame(
                self.fit(x.shape.element_type, [each for _, each in sorted(zip(order, a + b))])
            )
            for order, a, b in zip(orders, roles, sizes)
        ]
        labels = [part for order in orders for part in (order[0], order[1], tuple(order[2:]))]
        return self.b.convolution(
            *operands,
            window=window,
            dim_labels=ConvolutionDimensions(*labels),
            **{"batch_group_count" if by_batch else "feature_group_count": groups},
        )

    def inside(self, state):
        """A maker for a computation that takes the state, and the parts of its parameter."""
        inner = _Maker(self.random, self.sizes, self.depth + 1)
        parameter = inner.b.parameter(state.shape)
        parts = [inner.b.get_tuple_element(parameter, at) for at in range(len(state.operands))]
        inner.pool += parts
        return inner, parts

    def successors(self, parts):
        """Values shaped like `parts`: the same, updated, swapped or new."""
        self.grow(self.random.randrange(5))
        ways = [lambda x: x, self.make_update, self.make_update, self.like, self.make_elementwise]
        return [self.random.choice(ways)(each) for each in parts]

    def make_loop(self, x):
        if self.depth > 1:
            return None
        state = self.b.tuple(self.b.constant(0), x, self.like(x), self.pick())
        test, (count, *_) = self.inside(state)
        test.b.compare(count, test.b.constant(self.random.randrange(4)), "LT")
        body, (count, *parts) = self.inside(state)
        body.b.tuple(*[body.b.add(count, body.b.constant(1)), *body.successors(parts)])
        loop = self.b.while_(state, test.b.build(), body.b.build())
        return [self.b.get_tuple_element(loop, at) for at in (1, 2, 3)]

    def make_branches(self, x):
        if self.depth > 1:
            return None
        state, branches = self.b.tuple(x, self.like(x), self.pick()), []
        index = self.fit(self.random.choice([PRED, S32]), ())
        for _ in range(2 if index.shape.element_type is PRED else 3):
            branch, parts = self.inside(state)
            branches.append(branch.b.build(branch.b.tuple(*branch.successors(parts))))
        chosen = self.b.conditional(index, *[state] * len(branches), branch_computations=branches)
        return [self.b.get_tuple_element(chosen, at) for at in range(3)]
