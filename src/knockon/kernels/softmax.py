"""The two passes of a softmax regression over a CSR block, sixteen classes to a vector instruction.

Classes are laid out in groups of `LANES`: weights are float32 (groups, genes, LANES), and the cells' values
float32 (cells, groups * LANES). Numba does not vectorise so short a loop well, so the vectors are explicit.
LLVM splits them on processors with narrower registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

from knockon.kernels.jit import kernel

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)

# Callers leave out an intrinsic's first parameter, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(start, _VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def _load(typing: Any, array: Any, place: Any) -> Any:
    """The `place`-th vector of a contiguous float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _Lanes()(array, types.intp), generate


@intrinsic
def _store(typing: Any, array: Any, place: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic
def _plus_times(typing: Any, total: Any, vector: Any, factor: Any) -> Any:
    """`total + vector * factor`, for a scalar factor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.fadd(
            arguments[0], builder.fmul(arguments[1], factors, flags=["contract"]), flags=["contract"]
        )

    return _Lanes()(total, vector, types.float32), generate


@kernel
def shifted_logits(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    weights: np.ndarray,
    intercepts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each cell's `row @ weights + intercepts`, less its largest value, and no lower than -40."""
    n_groups, n_genes = weights.shape[0], weights.shape[1]
    for cell in range(len(indptr) - 1):
        for group in range(n_groups):
            total = _load(intercepts, group)
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                total = _plus_times(total, _load(weights, group * n_genes + indices[entry]), data[entry])
            _store(out, cell * n_groups + group, total)
    for cell in range(len(indptr) - 1):
        largest = out[cell, 0]
        for lane in range(out.shape[1]):
            largest = max(largest, out[cell, lane])
        for lane in range(out.shape[1]):
            out[cell, lane] = max(out[cell, lane] - largest, np.float32(-40))


@kernel
def add_gradient(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, errors: np.ndarray, out: np.ndarray
) -> None:
    """Add `block.T @ errors` to `out`, which is laid out as the weights are."""
    n_groups, n_genes = out.shape[0], out.shape[1]
    for cell in range(len(indptr) - 1):
        for group in range(n_groups):
            error = _load(errors, cell * n_groups + group)
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                place = group * n_genes + indices[entry]
                _store(out, place, _plus_times(_load(out, place), error, data[entry]))


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + LANES, np.float32)
    return room[-room.ctypes.data // 4 % LANES :][:size].reshape(shape)
