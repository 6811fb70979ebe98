"""What an entry point does with arguments that differ from its annotations."""

import os
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from glasstree.array_types import Array1D, Const, FloatArray
from glasstree.kernels.binning import assign_bins
from glasstree.kernels.compilation.signatures import list_signatures
from glasstree.kernels.error_based_pruning import run_pruning_steps
from glasstree.kernels.prediction import PackedCondition, PackedNode, PackedRoute, find_leaf
from glasstree.kernels.records import allocate_records
from glasstree.kernels.tree_traversal import accumulate_path_sums, mark_pruned_nodes

pytestmark = pytest.mark.skipif(os.environ.get("NUMBA_DISABLE_JIT") == "1", reason="requires compilation")

PARENT = np.array([-1, 0, 1, 0])


def make_read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def make_unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "parent",
    [
        pytest.param(PARENT, id="exact"),
        pytest.param(make_read_only(PARENT), id="read-only"),
        pytest.param(make_unaligned(PARENT), id="unaligned"),
        pytest.param(PARENT.repeat(2)[::2], id="strided"),
        pytest.param(PARENT.astype(np.int16), id="narrower"),
        pytest.param(PARENT.astype(">i8"), id="big-endian"),
    ],
)
def test_entry_point_converts_const_array(parent):
    values = np.array([[1.0, 2], [10, 20], [100, 200], [1000, 2000]])

    assert accumulate_path_sums(parent, values) is None

    assert_array_equal(values, [[1, 2], [11, 22], [111, 222], [1001, 2002]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((PARENT.astype(float), np.ones((4, 2))), "parent must have dtype int64, not float64"),
        ((PARENT.tolist(), np.ones((4, 2))), "parent must be a 1-dimensional array"),
        ((None, np.ones((4, 2))), "parent must be a 1-dimensional array"),
        ((PARENT, np.ones(4)), "values must be a 2-dimensional array"),
        ((PARENT, np.ones((4, 2), np.float32)), "values must have dtype float64, not float32"),
        ((PARENT, np.ones((4, 2), order="F")), "values must be writable, aligned and C-contiguous"),
        ((PARENT, make_read_only(np.ones((4, 2)))), "values must be writable"),
        ((PARENT, make_unaligned(np.ones((4, 2)))), "values must be writable"),
        ((PARENT,), "takes 2 arguments; got 1"),
    ],
)
def test_entry_point_rejects_argument_that_cannot_be_converted_safely(arguments, message):
    with pytest.raises(TypeError, match=f"accumulate_path_sums .*{message}"):
        accumulate_path_sums(*arguments)


def test_entry_point_rejects_text_for_number():
    with pytest.raises(TypeError, match="real number"):
        mark_pruned_nodes(PARENT, np.ones(4), "0", np.zeros(4), np.zeros(4, bool))


def test_entry_point_rejects_plain_tuple_for_named_tuple():
    with pytest.raises(TypeError, match="problem must be a PruningProblem, not tuple"):
        run_pruning_steps((), ())


def test_entry_point_compares_record_dtypes_by_value_and_leaks_no_reference():
    arrays = [allocate_records(record, 1) for record in (PackedNode, PackedCondition, PackedRoute)]
    nodes, conditions, routes = pickle.loads(pickle.dumps(arrays))
    row = np.zeros(1)
    reference_counts = sys.getrefcount(nodes), sys.getrefcount(nodes.dtype)

    assert find_leaf(nodes, conditions, routes, row) == 0

    assert (sys.getrefcount(nodes), sys.getrefcount(nodes.dtype)) == reference_counts
    with pytest.raises(TypeError, match="nodes must have dtype"):
        find_leaf(routes, conditions, routes, row)


@pytest.mark.parametrize("value_dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bin_dtype", [np.uint8, np.uint16, np.uint32])
def test_entry_point_accepts_each_combination_of_union_members(value_dtype, bin_dtype):
    bins = np.empty(3, bin_dtype)
    scratch = np.empty((2, 8), np.uint32)

    assign_bins(np.array([0, 2, np.nan], value_dtype), np.array([1.0, np.inf]), *scratch, bins)

    assert_array_equal(bins, [0, 1, 2])


@pytest.mark.parametrize("annotation", [FloatArray, str, Const[int], list[Array1D[np.int64]]])
def test_list_signatures_rejects_annotation_without_exact_type(annotation):
    def read_value(value: annotation): ...

    with pytest.raises(TypeError, match="An entry point cannot take"):
        list_signatures(read_value)
