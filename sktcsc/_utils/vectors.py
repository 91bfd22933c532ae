"""A SIMD vector type for Numba, which does not vectorize loops as short as an atom's rows.

LLVM maps these vectors to the processor's registers. Loads and stores do not check bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
WIDE_LANES = 16  # One register under AVX-512, and two under AVX2.


class Vector(types.Type):
    """The Numba type of `lanes` floats of one `dtype`."""

    def __init__(self, dtype: types.Float, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _get_address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(
        builder.gep(data, [args[1]]), context.get_value_type(vector).as_pointer()
    )


def _shuffle_lanes(builder: Any, vector: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes)
    return builder.shuffle_vector(vector, vector, order)


def _make_load(lanes: int) -> Any:
    """Build ``load(array, start)``, which returns ``array.flat[start : start + lanes]``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_address(context, builder, signature, args, signature.return_type)
        return builder.load(address, align=1)

    return intrinsic(
        lambda _, array, start: (Vector(array.dtype, lanes)(array, types.intp), generate_code)
    )


def _make_splat(lanes: int) -> Any:
    """Build ``splat(like, value)``, which broadcasts `value` to all lanes, as ``like.dtype``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)(ir.Undefined)
        first = builder.insert_element(vector, args[1], cgutils.int32_t(0))
        return _shuffle_lanes(builder, first, [0] * lanes)

    return intrinsic(
        lambda _, like, value: (Vector(like.dtype, lanes)(like, like.dtype), generate_code)
    )


load = _make_load(LANES)
load_wide = _make_load(WIDE_LANES)
splat = _make_splat(LANES)
splat_wide = _make_splat(WIDE_LANES)


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """``array.flat[start : start + len(vector)] = vector``"""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_address(context, builder, signature, args, vector), align=1)

    return types.void(array, types.intp, vector), generate_code


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right, flags=["contract"])


def _emit_subtract(builder: Any, left: Any, right: Any) -> Any:
    return builder.fsub(left, right, flags=["contract"])


def _emit_multiply(builder: Any, left: Any, right: Any) -> Any:
    return builder.fmul(left, right, flags=["contract"])


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _make_elementwise(operation: Any) -> Any:
    def resolve_types(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda _, builder, __, args: operation(builder, *args)

    return intrinsic(resolve_types)


def _make_reduction(operation: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        lanes = range(signature.args[0].lanes)
        for bit in reversed(range(lanes[-1].bit_length())):
            swapped = _shuffle_lanes(builder, vector, [lane ^ (1 << bit) for lane in lanes])
            vector = operation(builder, vector, swapped)
        return builder.extract_element(vector, cgutils.int32_t(0))

    return intrinsic(lambda _, vector: (vector.dtype(vector), generate_code))


add = _make_elementwise(_emit_add)
subtract = _make_elementwise(_emit_subtract)
multiply = _make_elementwise(_emit_multiply)
maximum = _make_elementwise(_emit_maximum)
reduce_sum = _make_reduction(_emit_add)
reduce_max = _make_reduction(_emit_maximum)


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """``left * right + addend``, fused if the processor supports it."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_add(builder, _emit_multiply(builder, args[0], args[1]), args[2])

    return left(left, right, addend), generate_code
