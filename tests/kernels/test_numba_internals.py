"""Each use of Numba's private API must still have its effect.

If Numba renames a private method, its override silently stops running and every result stays correct. These
tests therefore observe the effect itself. Where they can, they also compile the same function with Numba's
defaults, to show that the effect comes from the override.
"""

import re
from functools import partial

import numba
import numpy as np
import pytest

from glasstree.kernels.compilation.compiler import create_dispatcher
from glasstree.kernels.compilation.numba_internals import NO_ALLOCATION_OPTIONS, ObjectFileLibrary
from glasstree.kernels.compilation.signatures import ScalarType
from glasstree.kernels.compilation.wrapper import build_wrapper

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="requires compilation")

SIGNATURE = (numba.int64,)
jit_helper = partial(create_dispatcher, kind="helper")
jit_without_allocation = numba.njit(**NO_ALLOCATION_OPTIONS)


def add_one(value):
    return value + 1


def allocate_array(length):
    return len(np.empty(length))


def compile_function(decorator, function):
    dispatcher = decorator(function)
    dispatcher.compile(SIGNATURE)
    return dispatcher


def compile_caller(decorator, callee):
    def call_twice(value):
        return callee(callee(value))

    return compile_function(decorator, call_twice)


def list_definitions(dispatcher):
    """Return the first line of each function definition in the dispatcher's LLVM module."""
    return re.findall(r"^define .*", dispatcher.inspect_llvm(SIGNATURE), re.MULTILINE)


def test_no_allocation_options_disable_numba_runtime():
    assert compile_function(numba.njit, allocate_array)(3) == 3
    with pytest.raises(numba.TypingError, match=r"No implementation of .*empty"):
        compile_function(jit_without_allocation, allocate_array)


@pytest.mark.parametrize(
    ("decorator", "wrapper_symbol"),
    [
        pytest.param(jit_without_allocation, "@cfunc.", id="no_cfunc_wrapper"),
        pytest.param(jit_helper, "@_ZN7cpython", id="no_cpython_wrapper"),
    ],
)
def test_options_omit_wrapper_function(decorator, wrapper_symbol):
    assert any(wrapper_symbol in line for line in list_definitions(compile_function(numba.njit, add_one)))
    assert not any(wrapper_symbol in line for line in list_definitions(compile_function(decorator, add_one)))


def test_jit_helper_skips_module_optimization():
    def count_calls(decorator):
        caller = compile_caller(decorator, jit_helper(add_one))
        return len(re.findall(r"call .*@\S*add_one", caller.inspect_llvm(SIGNATURE)))

    assert count_calls(numba.njit) == 0  # The module's optimization passes inline both calls.
    assert count_calls(jit_helper) == 2


def test_jit_helper_generates_no_machine_code():
    def has_machine_code(decorator):
        assembly = compile_function(decorator, add_one).inspect_asm(SIGNATURE)
        return bool(re.search(r"^\S*add_one\S*:", assembly, re.MULTILINE))

    assert has_machine_code(numba.njit)
    assert not has_machine_code(jit_helper)


def test_jit_helper_provides_function_body_to_callers():
    helper = compile_function(jit_helper, add_one)

    # A caller would discard an ``available_externally`` body wherever it did not inline the call.
    linked_module = helper.overloads[SIGNATURE].library._get_module_for_linking()
    assert re.search(r"define linkonce_odr .*add_one", str(linked_module))
    assert compile_caller(numba.njit, helper)(40) == 42


def emit_object_file(function):
    library = ObjectFileLibrary("test")
    kernel = compile_function(jit_helper, function).overloads[SIGNATURE]
    library.add_linking_library(kernel.library)
    library.add_ir_module(build_wrapper("wrapper_symbol", (ScalarType(int),), kernel))
    return library.emit_object_file()


def test_emit_object_file_rejects_address_of_global_array():
    large_array = np.zeros(1_000_000)  # Numba copies a small array into the code, but refers to a large one.

    def get_element(index):
        return large_array[index]

    assert b"wrapper_symbol" in emit_object_file(add_one)
    with pytest.raises(RuntimeError, match="cannot run without Numba"):
        emit_object_file(get_element)
