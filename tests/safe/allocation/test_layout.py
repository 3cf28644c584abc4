"""View arithmetic agrees with NumPy's. No driver is needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dynacuda.safe._allocation._allocator import size_class
from dynacuda.safe._allocation._layout import Layout


@st.composite
def views(draw):
    """A NumPy view, the array that it came from, and the offset and layout that we compute for it."""
    shape = draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5))
    base = np.arange(np.prod(shape, dtype=int), dtype="int32").reshape(shape)
    index = draw(arrays.basic_indices(shape, allow_newaxis=True))
    offset, layout = Layout(shape, base.dtype).index(index)
    view = np.asarray(base[index])
    axes = draw(st.permutations(range(view.ndim)))
    return base, view.transpose(axes), offset, layout.transpose(axes)


def elements(base, offset, layout):
    return np.ndarray(layout.shape, layout.dtype, base, offset, layout.strides)


@given(views())
def test_indexing_and_transposing_select_what_numpy_selects(case):
    base, view, offset, layout = case
    assert layout.shape == view.shape
    assert layout.is_contiguous == view.flags.c_contiguous
    np.testing.assert_array_equal(elements(base, offset, layout), view)


@given(views(), st.data())
def test_reshape_works_exactly_where_numpy_needs_no_copy(case, data):
    base, view, offset, layout = case
    first = data.draw(st.sampled_from([n for n in range(1, 26) if view.size % n == 0]))
    shape = (first, 1, view.size // first)
    expected = view.reshape(shape)
    if view.size > 1 and not np.shares_memory(expected, base):
        with pytest.raises(ValueError, match="copy"):
            layout.reshape(shape)
    else:
        np.testing.assert_array_equal(elements(base, offset, layout.reshape(shape)), expected)


@given(views())
def test_the_extent_is_tight(case):
    _, view, offset, layout = case
    if view.size:
        low, high = layout.extent()
        assert (offset + low, offset + high) == (4 * view.min(), 4 * view.max() + 4)


@given(st.integers(1, 1 << 40))
def test_size_classes_waste_little(nbytes):
    assert nbytes <= size_class(nbytes) <= max(nbytes + 511, nbytes * 17 // 16)
    assert size_class(nbytes) % 512 == 0


@pytest.mark.parametrize(
    "step", [lambda a: a.transpose(()), lambda a: a.index(slice(None))[1], lambda a: a.reshape((2, 2))]
)
def test_views_of_views_do_not_pile_up_behind_the_first(step):
    first = view = Layout((2, 2), np.dtype("int32"))
    for _ in range(100):
        view = step(view)
    kept = [first]
    for layout in kept:
        kept += layout.views.values()
    assert 1 < len(kept) < 10
