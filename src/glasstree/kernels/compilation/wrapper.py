"""Generate the function through which Python calls a kernel.

It replaces Numba's dispatcher and wrapper, which need Numba at run time and take microseconds per array. It
calls only Python's stable ABI, and reads the fields of NumPy's public structures.
"""

from itertools import count
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types

from glasstree.kernels.compilation.signatures import (
    ArrayType,
    ParameterType,
    RecordType,
    ScalarType,
    Signature,
    TupleType,
)

_POINTER, _SIZE, _INT = cgutils.voidptr_t, cgutils.intp_t, cgutils.int32_t
_OBJECT_HEADER = ir.ArrayType(_POINTER, object.__basicsize__ // tuple.__itemsize__)  # Ends with the class.
# PyArrayObject_fields: header, data, nd, dimensions, strides, base, descr, flags.
_ARRAY_OBJECT = ir.LiteralStructType(
    [_OBJECT_HEADER, _POINTER, _INT, _SIZE.as_pointer(), _POINTER, _POINTER, _POINTER, _INT]
)
_ARRAY_DATA, _ARRAY_DIMENSION_COUNT, _ARRAY_SHAPE, _ARRAY_DTYPE, _ARRAY_FLAGS = 1, 2, 3, 6, 7
# PyVoidScalarObject: header, ob_size, obval, descr.
_RECORD_OBJECT = ir.LiteralStructType([_OBJECT_HEADER, _SIZE, _POINTER, _POINTER])
_RECORD_DATA, _RECORD_DTYPE = 2, 3
_C_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400
_PY_EQ = 2
# Indices in the tuple that ``loader.load_overloads`` passes as ``self``.
_NOT_IMPLEMENTED, _NONE, _RAISE_EXCEPTION, _FIRST_EXPECTED_OBJECT = range(4)

_SCALAR_TYPES: dict[type, Any] = {int: types.int64, float: types.float64, bool: types.boolean}


def get_numba_type(parameter_type: ParameterType) -> Any:
    match parameter_type:
        case ScalarType(python_class):
            return _SCALAR_TYPES[python_class]
        case RecordType(dtype):
            return numba.from_dtype(dtype)
        case ArrayType(dtype, dimension_count, is_const):
            return types.Array(numba.from_dtype(dtype), dimension_count, "C", readonly=is_const)
        case TupleType(python_class, field_types):
            return types.BaseTuple.from_types(list(map(get_numba_type, field_types)), python_class)


def build_wrapper(symbol_name: str, signature: Signature, kernel: Any) -> Any:
    """Return an LLVM module with a METH_FASTCALL function that calls ``kernel``, a Numba CompileResult.

    The function returns NotImplemented unless its arguments match ``signature`` exactly.
    """
    module = kernel.target_context.create_module(symbol_name)
    function_type = ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _SIZE])
    function = ir.Function(module, function_type, symbol_name)
    builder = _WrapperBuilder(kernel.target_context, function)
    builder.call_kernel(kernel.fndesc, builder.unbox_arguments(signature))
    return module


class _WrapperBuilder:
    """Each method appends instructions to ``function``."""

    def __init__(self, context: Any, function: Any) -> None:
        self._context = context
        self._constants, self._arguments, self._argument_count = function.args
        self._builder = ir.IRBuilder(function.append_basic_block())
        self._api = context.get_python_api(self._builder)
        self._expected_indices = count(_FIRST_EXPECTED_OBJECT)
        self._mismatch_block = function.append_basic_block("mismatch")
        with self._builder.goto_block(self._mismatch_block):
            self._return_constant(_NOT_IMPLEMENTED)

    def unbox_arguments(self, signature: Signature) -> list[Any]:
        self._require_equal(self._argument_count, len(signature))
        return [
            self._unbox_argument(
                parameter_type, self._builder.load(self._builder.gep(self._arguments, [_SIZE(i)]))
            )
            for i, parameter_type in enumerate(signature)
        ]

    def call_kernel(self, descriptor: Any, arguments: list[Any]) -> None:
        """Call the kernel without the GIL, and return its result or raise its exception."""
        builder, api = self._builder, self._api
        callee = self._context.declare_function(builder.module, descriptor)
        thread_state = api.save_thread()
        status, result = self._context.call_conv.call_function(
            builder, callee, descriptor.restype, descriptor.argtypes, arguments, attrs=("noinline",)
        )
        api.restore_thread(thread_state)
        with builder.if_then(status.is_error, likely=False):
            exception = builder.load(status.excinfoptr)
            data, size = builder.extract_value(exception, 0), builder.extract_value(exception, 1)
            serialized_exception = api.bytes_from_string_and_size(data, builder.sext(size, _SIZE))
            api.call_function_objargs(self._get_constant(_RAISE_EXCEPTION), [serialized_exception])
            api.decref(serialized_exception)
            builder.ret(api.get_null_object())
        if descriptor.restype == types.none:
            self._return_constant(_NONE)
        else:
            builder.ret(api.from_native_return(types.unliteral(descriptor.restype), result, None))

    def _unbox_argument(self, parameter_type: ParameterType, argument: Any) -> Any:
        builder = self._builder
        numba_type = get_numba_type(parameter_type)
        if isinstance(parameter_type, ScalarType):
            return self._unbox_scalar(parameter_type.python_class, argument)
        self._require_expected_class(argument)
        match parameter_type:
            case ArrayType():
                return self._unbox_array(parameter_type, argument)
            case RecordType():
                self._require_expected_dtype(self._load_field(argument, _RECORD_OBJECT, _RECORD_DTYPE))
                data = self._load_field(argument, _RECORD_OBJECT, _RECORD_DATA)
                return builder.bitcast(data, self._context.get_value_type(numba_type))
            case TupleType(_, field_types):
                fields = [
                    self._unbox_argument(field_type, self._api.tuple_getitem(argument, i))
                    for i, field_type in enumerate(field_types)
                ]
                return self._context.make_tuple(builder, numba_type, fields)

    def _unbox_scalar(self, python_class: type, argument: Any) -> Any:
        builder, api = self._builder, self._api
        convert = {int: api.long_as_longlong, float: api.float_as_double, bool: api.object_istrue}
        value = convert[python_class](argument)
        with builder.if_then(cgutils.is_not_null(builder, api.err_occurred()), likely=False):
            builder.ret(api.get_null_object())
        return cgutils.as_bool_bit(builder, value) if python_class is bool else value

    def _unbox_array(self, array_type: ArrayType, argument: Any) -> Any:
        builder = self._builder
        dtype, dimension_count, is_const = array_type
        self._require_expected_dtype(self._load_field(argument, _ARRAY_OBJECT, _ARRAY_DTYPE))
        self._require_equal(
            self._load_field(argument, _ARRAY_OBJECT, _ARRAY_DIMENSION_COUNT), dimension_count
        )
        required_flags = _C_CONTIGUOUS | _ALIGNED | (0 if is_const else _WRITABLE)
        flags = self._load_field(argument, _ARRAY_OBJECT, _ARRAY_FLAGS)
        self._require_equal(builder.and_(flags, _INT(required_flags)), required_flags)

        shape_pointer = self._load_field(argument, _ARRAY_OBJECT, _ARRAY_SHAPE)
        shape = [builder.load(builder.gep(shape_pointer, [_SIZE(axis)])) for axis in range(dimension_count)]
        strides = [_SIZE(dtype.itemsize)]
        for length in reversed(shape[1:]):
            strides.insert(0, builder.mul(strides[0], length))
        array = self._context.make_array(get_numba_type(array_type))(self._context, builder)
        data = builder.bitcast(self._load_field(argument, _ARRAY_OBJECT, _ARRAY_DATA), array.data.type)
        self._context.populate_array(
            array, data=data, shape=shape, strides=strides, itemsize=dtype.itemsize, meminfo=None
        )
        return array._getvalue()

    def _require_expected_class(self, argument: Any) -> None:
        python_class = self._load_field(argument, _OBJECT_HEADER, _OBJECT_HEADER.count - 1)
        expected_class = self._get_constant(next(self._expected_indices))
        self._require_true("PyType_IsSubtype", python_class, expected_class)

    def _require_expected_dtype(self, dtype: Any) -> None:
        """The comparison is immediate in the usual case, where both dtypes are the same object."""
        expected_dtype = self._get_constant(next(self._expected_indices))
        self._require_true("PyObject_RichCompareBool", dtype, expected_dtype, _INT(_PY_EQ))

    def _require_true(self, function_name: str, *arguments: Any) -> None:
        function_type = ir.FunctionType(_INT, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self._builder.module, function_type, function_name)
        self._require_equal(self._builder.call(function, arguments), 1)

    def _require_equal(self, value: Any, expected_value: int) -> None:
        """Return NotImplemented unless ``value`` equals ``expected_value``."""
        builder = self._builder
        next_block = builder.append_basic_block()
        is_equal = builder.icmp_signed("==", value, value.type(expected_value))
        builder.cbranch(is_equal, next_block, self._mismatch_block)
        builder.position_at_end(next_block)

    def _load_field(self, python_object: Any, structure_type: Any, index: int) -> Any:
        structure = self._builder.bitcast(python_object, structure_type.as_pointer())
        return self._builder.load(cgutils.gep_inbounds(self._builder, structure, 0, index))

    def _get_constant(self, index: int) -> Any:
        return self._api.tuple_getitem(self._constants, index)

    def _return_constant(self, index: int) -> None:
        constant = self._get_constant(index)
        self._api.incref(constant)
        self._builder.ret(constant)
