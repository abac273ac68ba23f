"""A SIMD vector of sixteen lanes, for kernels. LLVM splits it to fit narrower CPUs.

A `Lanes` value is one vector of float32 or int32, or a stack of them with one per coordinate.
Operators and the functions below work lane by lane; scalars and single vectors broadcast.
Each is exactly rounded or integer, and sums have a fixed order, so every CPU gives the same bits.

Memory is addressed as `(array, index)`, where `index` names the first element of a C-ordered
array. With NUMBA_BOUNDSCHECK=1 every access is checked.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# A panel is a stack of four vectors, whose lanes fill one 64-bit mask. `load_stack` reads one with QUARTERS.
QUARTERS, PANEL = (0, 1, 2, 3), 4 * LANES
type Vector = Any  # in annotations: a Lanes value, which exists only inside kernels

_I8, _I16, _I32, _I64, _F32 = ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.FloatType()


class Lanes(types.Type):  # type: ignore[misc]
    """The numba type of `depth` vectors of `dtype`."""

    def __init__(self, dtype: Any, depth: int = 1) -> None:
        self.dtype, self.depth = dtype, depth
        super().__init__(f"Lanes({dtype}, {depth})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.ArrayType(ir.VectorType(element, LANES), lanes.depth))


_FLOATS, _INTS = Lanes(types.float32), Lanes(types.int32)


class _Emitter:
    """One call being turned into LLVM instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> None:
        self.context, self.builder = context, builder
        self.types, self.args, self.result = signature.args, args, signature.return_type

    def call(self, name: str, returns: Any, *args: Any) -> Any:
        signature = ir.FunctionType(returns, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, signature, name), args)

    def pick(self, lanes: Sequence[int], first: Any, second: Any = None) -> Any:
        choice = ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(first, first if second is None else second, choice)

    def spread(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
        return self.pick([0] * LANES, self.builder.insert_element(empty, scalar, _I32(0)))

    def vector(self, position: int, level: int = 0, dtype: Any = types.float32) -> Any:
        """Return one vector of an argument; a scalar is cast to `dtype` and spread."""
        kind, value = self.types[position], self.args[position]
        if isinstance(kind, Lanes):
            return self.builder.extract_value(value, level if kind.depth > 1 else 0)
        return self.spread(self.context.cast(self.builder, value, kind, dtype))

    def joined(self, position: int) -> Any:
        """Return the vectors of an argument end to end, padded to a power of two."""
        parts = [self.vector(position, level) for level in range(self.types[position].depth)]
        while len(parts) > 1:
            parts += parts[-1:] * (len(parts) % 2)
            parts = [self.pick(range(2 * parts[0].type.count), *parts[i : i + 2]) for i in range(0, len(parts), 2)]
        return parts[0]

    def stack(self, vectors: Sequence[Any]) -> Any:
        return cgutils.pack_array(self.builder, vectors)

    def address(self, pointee: Any, n_elements: int, index: Sequence[Any] | None = None) -> Any:
        """Point at `args[0][args[1]]`, from where `n_elements` will be touched."""
        builder = self.builder
        array = self.context.make_array(self.types[0])(self.context, builder, self.args[0])
        if index is None:
            kinds, values = [self.types[1]], [self.args[1]]
            if isinstance(kinds[0], types.BaseTuple):
                kinds, values = list(kinds[0]), cgutils.unpack_tuple(builder, values[0])
            index = [self.context.cast(builder, *pair, types.intp) for pair in zip(values, kinds, strict=True)]
        flat = _I64(0)
        for axis, length in enumerate(cgutils.unpack_tuple(builder, array.shape)):
            flat = builder.add(builder.mul(flat, length), index[axis] if axis < len(index) else _I64(0))
        if config.BOUNDSCHECK:
            cgutils.do_boundscheck(self.context, builder, flat, array.nitems)
            cgutils.do_boundscheck(self.context, builder, builder.add(flat, _I64(n_elements - 1)), array.nitems)
        return builder.bitcast(builder.gep(array.data, [flat]), pointee.as_pointer())

    def read(self, pointee: Any, n_elements: int) -> Any:
        return self.builder.load(self.address(pointee, n_elements), align=1)

    def write(self, value: Any, n_elements: int) -> None:
        self.builder.store(value, self.address(value.type, n_elements), align=1)


def _has(feature: str) -> bool:
    """Return whether the CPU that kernels are compiled for has a feature."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _primitive(returns: Any) -> Callable[[Callable[[_Emitter], Any]], Callable[..., Any]]:
    """Turn a function that emits IR into one for kernels. `returns` is a type, or maps argument types to one."""

    def define(emit: Callable[[_Emitter], Any]) -> Callable[..., Any]:
        def function(*args: Any) -> Any:
            raise TypeError(f"{emit.__name__} can be called from kernels only")

        function.__name__ = function.__qualname__ = emit.__name__
        function.__doc__ = emit.__doc__
        _register(function, returns, emit, [(types.VarArg(types.Any),)])
        return function

    return define


def _register(key: Any, returns: Any, emit: Callable[[_Emitter], Any], patterns: Sequence[Any]) -> None:
    def typer(first: Any, second: Any = None, third: Any = None, fourth: Any = None) -> Any:
        given = [kind for kind in (first, second, third, fourth) if kind is not None]
        result = returns if isinstance(returns, types.Type) else returns(*given)
        return None if result is None else result(*given)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = emit(_Emitter(context, builder, signature, args))
        return context.get_dummy_value() if result is None else result

    type_callable(key)(lambda context: typer)
    for pattern in patterns:
        lower_builtin(key, *pattern)(lower)


# Arithmetic


def _widest(*kinds: Any) -> Lanes | None:
    stacks = [kind for kind in kinds if isinstance(kind, Lanes) and kind.dtype != types.boolean]
    return max(stacks, key=lambda kind: kind.depth, default=None)


def _mask(*kinds: Any) -> Lanes | None:
    widest = _widest(*kinds)
    return None if widest is None else Lanes(types.boolean, widest.depth)


def _lanewise(on_floats: Callable[..., Any], on_ints: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def emit(code: _Emitter) -> Any:
        widest: Any = _widest(*code.types)
        apply = on_ints if on_ints and widest.dtype == types.int32 else on_floats
        operands = [
            [code.vector(i, level, widest.dtype) for i in range(len(code.args))] for level in range(widest.depth)
        ]
        return code.stack([apply(code, *vectors) for vectors in operands])

    return emit


def _instruction(name: str, *options: str) -> Callable[..., Any]:
    return lambda code, *vectors: getattr(code.builder, name)(*options, *vectors)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda code, *vectors: code.call(f"llvm.{name}.v{LANES}f32", vectors[0].type, *vectors)


def _choose(comparison: str) -> Callable[..., Any]:
    return lambda code, x, y: code.builder.select(code.builder.fcmp_ordered(comparison, x, y), x, y)


_OPERANDS = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]
for _keys, _on_floats, _on_ints in [
    ((operator.add, operator.iadd), "fadd", "add"),
    ((operator.sub, operator.isub), "fsub", "sub"),
    ((operator.mul, operator.imul), "fmul", "mul"),
    ((operator.truediv, operator.itruediv), "fdiv", "sdiv"),
    ((operator.and_,), "and_", "and_"),
    ((operator.or_,), "or_", "or_"),
]:
    for _key in _keys:
        _register(_key, _widest, _lanewise(_instruction(_on_floats), _instruction(_on_ints)), _OPERANDS)
for _key, _symbol in [(operator.lt, "<"), (operator.le, "<="), (operator.gt, ">"), (operator.ge, ">=")]:
    _compare = _lanewise(_instruction("fcmp_ordered", _symbol), _instruction("icmp_signed", _symbol))
    _register(_key, _mask, _compare, _OPERANDS)

fma = _primitive(_widest)(_lanewise(_llvm("fma")))  # x * y + z, rounded once
sqrt = _primitive(_widest)(_lanewise(_llvm("sqrt")))
floor = _primitive(_widest)(_lanewise(_llvm("floor")))
rint = _primitive(_widest)(_lanewise(_llvm("rint")))
minimum = _primitive(_widest)(_lanewise(_choose("<")))
maximum = _primitive(_widest)(_lanewise(_choose(">")))
where = _primitive(_widest)(_lanewise(_instruction("select")))  # mask, then, otherwise


def _conversion(name: str, dtype: Any, element: Any) -> Callable[..., Any]:
    convert = _lanewise(lambda code, x: getattr(code.builder, name)(x, ir.VectorType(element, LANES)))

    def emit(code: _Emitter) -> Any:
        return (
            convert(code) if isinstance(code.result, Lanes) else getattr(code.builder, name)(code.args[0], element)
        )

    return _primitive(lambda value: Lanes(dtype, value.depth) if isinstance(value, Lanes) else dtype)(emit)


# These also take a 32-bit scalar.
to_float = _conversion("sitofp", types.float32, _F32)
to_int = _conversion("fptosi", types.int32, _I32)
float_bits = _conversion("bitcast", types.int32, _I32)
from_bits = _conversion("bitcast", types.float32, _F32)


@_primitive(lambda scalar: _INTS if isinstance(scalar, types.Integer) else _FLOATS)
def splat(code: _Emitter) -> Any:
    """splat(scalar): the scalar in every lane."""
    return code.stack([code.vector(0, dtype=code.result.dtype)])


@_primitive(lambda value: value)
def zeros_like(code: _Emitter) -> Any:
    """zeros_like(value): zeros of the same depth."""
    return ir.Constant(code.args[0].type, None)


@_primitive(_FLOATS)
def dot(code: _Emitter) -> Any:
    """dot(x, y): in each lane, the inner product over the coordinates of two stacks."""
    result = code.builder.fmul(code.vector(0), code.vector(1))
    for level in range(1, code.types[0].depth):
        result = _llvm("fma")(code, code.vector(0, level), code.vector(1, level), result)
    return code.stack([result])


# Across lanes


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(code: _Emitter) -> Any:
        value = code.vector(0)
        for level in range(1, code.types[0].depth):
            value = combine(code, value, code.vector(0, level))
        while (half := value.type.count // 2) > 0:
            value = combine(code, code.pick(range(half), value), code.pick(range(half, 2 * half), value))
        return code.builder.extract_element(value, _I32(0))

    return _primitive(types.float32)(emit)


total = _fold(_instruction("fadd"))
least = _fold(_choose("<"))
greatest = _fold(_choose(">"))


@_primitive(lambda before, value: value)
def shift_in(code: _Emitter) -> Any:
    """shift_in(before, value): `value` moved up a lane, after the last lane of `before`."""
    return code.stack([code.pick(range(LANES - 1, 2 * LANES - 1), code.vector(0), code.vector(1))])


@_primitive(types.int64)
def bitmask(code: _Emitter) -> Any:
    """bitmask(mask): an integer with one bit per lane, of up to four vectors."""
    n_bits = LANES * code.types[0].depth
    bits = code.builder.bitcast(code.pick(range(n_bits), code.joined(0)), ir.IntType(n_bits))
    return code.builder.zext(bits, _I64)


@_primitive(types.int64)
def lowest_bit(code: _Emitter) -> Any:
    """lowest_bit(bits): the position of the lowest set bit of an int64."""
    return code.builder.cttz(code.args[0], cgutils.false_bit)


@_primitive(types.int64)
def count_bits(code: _Emitter) -> Any:
    """count_bits(bits): the number of set bits of an int64."""
    return code.builder.ctpop(code.args[0])


# Memory


def _load(code: _Emitter) -> Any:
    depth = code.result.depth
    first = code.address(code.context.get_value_type(code.result).element, LANES * depth)
    return code.stack([code.builder.load(code.builder.gep(first, [_I32(i)]), align=1) for i in range(depth)])


load = _primitive(lambda array, index: Lanes(array.dtype))(_load)  # sixteen consecutive elements
load_stack = _primitive(lambda array, index, levels: Lanes(array.dtype, len(levels)))(_load)  # a vector per level


@_primitive(lambda levels: types.UniTuple(types.int64, len(levels) if _has("avx512f") else 1))
def in_registers(code: _Emitter) -> Any:
    """in_registers(levels): as many of a stack's levels as the CPU holds four sums of. Only the length counts."""
    return ir.Constant(code.context.get_value_type(code.result), None)


@_primitive(types.none)
def store(code: _Emitter) -> None:
    """store(array, index, value): write sixteen consecutive elements per vector, narrowing ints to bytes."""
    value = code.joined(2)
    if code.types[0].dtype.bitwidth == 8:
        value = code.builder.trunc(value, ir.VectorType(_I8, LANES))
    code.write(value, value.type.count)


@_primitive(types.none)
def prefetch(code: _Emitter) -> None:
    """prefetch(array, index): start to bring an element's cache line in."""
    code.call("llvm.prefetch.p0", ir.VoidType(), code.address(_I8, 1), _I32(0), _I32(3), _I32(1))


def _points(*kinds: Any) -> Lanes:
    """Type a stack of points. `axes` is any tuple with an item per column, which fixes the depth."""
    return Lanes(types.float32, len(kinds[-1]))


@_primitive(_points)
def load_points(code: _Emitter) -> Any:
    """load_points(array, row, axes): sixteen consecutive rows, one per lane."""
    depth = code.result.depth
    flat = code.read(ir.VectorType(_F32, LANES * depth), LANES * depth)
    return code.stack([code.pick(range(axis, LANES * depth, depth), flat) for axis in range(depth)])


@_primitive(types.none)
def store_points(code: _Emitter) -> None:
    """store_points(array, row, points): write sixteen consecutive rows."""
    depth = code.types[2].depth
    code.write(
        code.pick([i % depth * LANES + i // depth for i in range(LANES * depth)], code.joined(2)), LANES * depth
    )


@_primitive(_points)
def splat_point(code: _Emitter) -> Any:
    """splat_point(array, row, axes): one row in every lane."""
    first = code.address(_F32, code.result.depth)
    axes = range(code.result.depth)
    return code.stack([code.spread(code.builder.load(code.builder.gep(first, [_I32(axis)]))) for axis in axes])


@_primitive(_points)
def gather_points(code: _Emitter) -> Any:
    """gather_points(array, table, entry, axes): in each lane, the row named in that lane of `table[entry]`."""
    builder, depth = code.builder, code.result.depth
    names = _Emitter(code.context, builder, code.result(*code.types[1:]), code.args[1:]).address(_I32, LANES)
    rows = [builder.zext(builder.load(builder.gep(names, [_I32(lane)])), _I64) for lane in range(LANES)]
    if config.BOUNDSCHECK:
        for row in rows:
            code.address(_F32, depth, [row])
    first = code.address(_F32, depth, [_I64(0)])
    vectors: list[Any] = []
    # Plain loads beat gather instructions, which microcode updates have slowed on many CPUs.
    # Two coordinates are loaded as one double, which halves the number of loads.
    while (axis := len(vectors)) < depth:
        width = min(2, depth - axis)
        element = ir.DoubleType() if width == 2 else _F32
        packed = ir.Constant(ir.VectorType(element, LANES), ir.Undefined)
        for lane, row in enumerate(rows):
            pointer = builder.gep(first, [builder.add(builder.mul(row, _I64(depth)), _I64(axis))])
            value = builder.load(builder.bitcast(pointer, element.as_pointer()), align=4)
            packed = builder.insert_element(packed, value, _I32(lane))
        flat = builder.bitcast(packed, ir.VectorType(_F32, width * LANES))
        vectors += [code.pick(range(part, width * LANES, width), flat) for part in range(width)]
    return code.stack(vectors)


def _dot_bytes(code: _Emitter, sums: Any, unsigned: Any, signed: Any) -> Any:
    builder = code.builder
    if _has("avx512vnni"):
        return code.call("llvm.x86.avx512.vpdpbusd.512", sums.type, sums, unsigned, signed)
    left, right = (builder.bitcast(x, ir.VectorType(_I8, 4 * LANES)) for x in (unsigned, signed))
    if _has("avx2"):
        words, halves = ir.VectorType(_I16, LANES), []
        for half in (range(2 * LANES), range(2 * LANES, 4 * LANES)):
            pairs = code.call("llvm.x86.avx2.pmadd.ub.sw", words, code.pick(half, left), code.pick(half, right))
            ones = code.spread(_I16(1))
            halves.append(code.call("llvm.x86.avx2.pmadd.wd", ir.VectorType(_I32, LANES // 2), pairs, ones))
        return builder.add(sums, code.pick(range(LANES), *halves))
    wide = ir.VectorType(_I32, 4 * LANES)
    products = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    for byte in range(4):
        sums = builder.add(sums, code.pick(range(byte, 4 * LANES, 4), products))
    return sums


# dot_bytes(sums, unsigned, signed) adds to each int32 lane the inner product of four bytes with four.
# The unsigned bytes must be below 128, so that no CPU's 16-bit partial sums saturate.
dot_bytes = _primitive(_widest)(_lanewise(_dot_bytes))


@_primitive(Lanes(types.float32, 2))
def pair(code: _Emitter) -> Any:
    """pair(x, y): two vectors as one stack."""
    return code.stack([code.vector(0), code.vector(1)])
