"""The mapping of NumPy's matmul onto batched calls, with NumPy standing in for cuBLAS."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dynacuda.safe._allocation._layout import Layout
from dynacuda.safe._wrapping._view import alignment_of
from dynacuda.safe.blas._geometry import Geometry, product_shape
from tests.safe.strided import LAYOUTS, carve


@st.composite
def shapes(draw):
    m, n, k = (draw(st.sampled_from([1, 2, 5, 16])) for _ in range(3))
    batch = draw(st.lists(st.integers(1, 3), max_size=3))

    def shape(*matrix):
        own = [draw(st.sampled_from([length, 1])) for length in batch][draw(st.integers(0, len(batch))) :]
        return draw(st.sampled_from([(*own, *matrix)] * 4 + [(k,)]))

    return shape(m, k), shape(k, n)


def strided(flat, offset, shape, strides):
    """NumPy refuses a view that leaves the buffer."""
    return np.ndarray(shape, flat.dtype, flat, offset, strides)


@settings(max_examples=300)
@given(
    shapes(), st.tuples(*[st.sampled_from(LAYOUTS)] * 3), st.sampled_from(["int8", "int32"]), st.booleans()
)
def test_the_calls_compute_numpys_product(sizes, layouts, dtype, has_epilogue):
    rng, flats, arrays = np.random.default_rng(0), [], []
    for shape, layout, element in zip(
        (*sizes, product_shape(*sizes)), layouts, (dtype, dtype, "int32"), strict=True
    ):
        size, view = carve(shape, layout)
        flats.append(rng.integers(-9, 9, size).astype(element))
        arrays.append(view(flats[-1]))
    expected = arrays[0].astype(int) @ arrays[1]
    starts = [array.ctypes.data - flat.ctypes.data for array, flat in zip(arrays, flats, strict=True)]
    given_layouts = (Layout(array.shape, array.dtype, array.strides) for array in arrays)
    geometry = Geometry(*given_layouts, alignments=[*map(alignment_of, starts)], has_epilogue=has_epilogue)
    for i, (original, staged) in enumerate(geometry.operands):
        if staged:
            elements = arrays[i].reshape(original.shape)
            flats[i], starts[i] = np.zeros(staged.size, staged.dtype), 0
            arrays[i] = strided(flats[i], 0, staged.shape, staged.strides)[tuple(map(slice, original.shape))]
            arrays[i][...] = elements

    for index in np.ndindex(*(loop[0] for loop in geometry.loops)):
        offsets = [
            sum(at * loop[i] for at, loop in zip(index, geometry.loops, strict=True)) for i in (1, 2, 3)
        ]
        batches = []
        for i, (rows, columns, leading, is_transposed) in enumerate(geometry.matrices):
            assert leading >= (rows if is_transposed else columns)
            assert (
                (starts[i] + offsets[i]) % geometry.alignment == geometry.strides[i] % geometry.alignment == 0
            )
            steps = [leading * flats[i].itemsize, flats[i].itemsize][:: -1 if is_transposed else 1]
            shape = geometry.count, rows, columns
            batches.append(strided(flats[i], starts[i] + offsets[i], shape, (geometry.strides[i], *steps)))
        batches[2][...] = batches[0].astype(int) @ batches[1]
    assert np.array_equal(arrays[2].reshape(np.shape(expected)), expected)
    assert dtype != "int8" or geometry.alignment >= 16
    assert not (has_epilogue and geometry.matrices[2].is_transposed)


def test_a_stack_times_one_matrix_is_one_tall_product():
    a, b, out = (Layout(shape, np.dtype("float32")) for shape in [(4, 5, 6, 7), (7, 8), (4, 5, 6, 8)])
    geometry = Geometry(a, b, out, alignments=[256] * 3, has_epilogue=False)
    assert (geometry.count, geometry.loops, geometry.matrices[2][:2]) == (1, [], (120, 8))
