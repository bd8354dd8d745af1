"""The fields of an MLU-OPS case that we use, with the names and numbers of its `mlu_op_test.proto`."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from bisect_tool.errors import UsageError
from bisect_tool.inputs.formats import small_file
from bisect_tool.suite.result import Skip
from bisect_tool.text import printable, quoted

Message = Any
# Each with its prefix, and its values in the order of their numbers.
ENUMS = {
    "Type": (
        "DTYPE_",
        "UNSET HALF FLOAT INT8 INT16 INT31 INT32 BFLOAT16 DOUBLE UINT8 UINT16 UINT32 BOOL COMPLEX64 COMPLEX128 INVALID "
        "INT64 UINT64 COMPLEX_HALF COMPLEX_FLOAT COMPLEX_DOUBLE FLOAT8_E4M3FN FLOAT8_E5M2 INT4X2 FLOAT8_E8M0FNU "
        "INT8_Q1_6",
    ),
    "Device": ("", "NO_DEVICE CPU GPU CMODEL GENERATOR_CPU"),
    "Formula": ("", "NO_FORMULA MAPE SMAPE MAXAPE SMAXAPE NRMSE DIFF1 DIFF2 DIFF3 DIFF3_2 DIFF4 DIFF_KL"),
    "Law": ("", "NO_LAW UNIFORM GAUSSIAN SAMPLE BINOMIAL DISCRETE_UNIFORM CERTAIN UNIQUE_INDEX"),
    "Base": ("MLUOP_LOG_", "E 2 10"),
    "Mode": ("REDUCE_TENSOR_", "ADD AVG MUL MAX MIN AND OR NORM1 NORM2 MAX_LAST_INDEX MIN_LAST_INDEX NORMP ASUM SUMSQ"),
    "Indices": ("REDUCE_TENSOR_", "NO_INDICES FLATTENED_INDICES ONLY_INDICES"),
}
# Each field is `type name number [default]`, and a star marks one that repeats.
MESSAGES = {
    "Node": "Device device 3, string op_name 5, *Tensor input 6, *Tensor output 7, Test test_param 10, "
    "*Formula evaluation_criterion 14, *double evaluation_threshold 15, Reduce reduce_param 85, "
    "MatMul matmul_param 93, Pad pad_param 94, Log log_param 4002",
    "Tensor": "string id 1, Shape shape 2, Type dtype 4, *float value_f 7, *int32 value_i 8, *string value_h 9, "
    "Random random_data 10, string path 11, Thresholds thresholds 15, *int64 value_l 17, *uint32 value_ui 18, "
    "*uint64 value_ul 19",
    "Shape": "*int64 dims 1, *int64 dim_stride 2",
    "Thresholds": "*double evaluation_threshold 1",
    "Test": "*Formula error_func 1, *double error_threshold 2, Device baseline_device 7",
    "Random": "int32 seed 1 23, float lower_bound 2 -1, float upper_bound 3 1, Law distribution 4 UNIFORM, "
    "bool convert_dtype 5, float mu 6, float sigma 7 1, double lower_bound_double 8 -1, "
    "double upper_bound_double 9 1, double mu_double 10, double sigma_double 11 1",
    "Reduce": "int32 axis 1, Mode mode 2 REDUCE_TENSOR_MUL, Indices is_indices 3, *int32 axises 5, float alpha 9 1, "
    "float beta 10",
    "MatMul": "bool is_trans_a 1, bool is_trans_b 2, bool use_beta 6, float alpha 7 1, float beta 8",
    "Pad": "float padding_value 1, *int32 padding_param 2, bytes padding_value_hex 3 0",
    "Log": "Base log_base 1",
}
STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|//.*')


def read_case(file: Path) -> Message:
    node, shown = _node_class()(), quoted(str(file))
    foreign = Skip("It is no MLU-OPS case: it has no op_name.")
    content = small_file(file)
    if file.suffix.lower() == ".pb":
        try:
            node.ParseFromString(content)
        except DecodeError:
            raise UsageError(f"{shown} is not a binary MLU-OPS case, or is cut short.") from None
    else:
        try:
            text = content.decode("utf-8-sig")
            if "op_name" not in text:  # Caffe's models are .prototxt too.
                raise foreign
            text_format.Parse(STRING_OR_COMMENT.sub(r"\1", text), node, allow_unknown_field=True)
        except UnicodeDecodeError:
            raise UsageError(f"{shown} is not UTF-8 text. Save it as UTF-8.") from None
        except (text_format.ParseError, RecursionError) as error:
            raise UsageError(f"{shown} is not an MLU-OPS case: {printable(str(error), 200)}") from None
    if not (node.op_name and isinstance(node.op_name, str)):
        raise foreign
    return node


def word(enum: str, number: int) -> str:
    """A value's name without its prefix."""
    return ENUMS[enum][1].split()[number]


@cache
def _node_class() -> type:
    file = descriptor_pb2.FileDescriptorProto(name="mluops.proto")
    for name, (prefix, values) in ENUMS.items():
        enum = file.enum_type.add(name=name)
        for number, value in enumerate(values.split()):
            enum.value.add(name=prefix + value, number=number)
    for name, fields in MESSAGES.items():
        message = file.message_type.add(name=name)
        for kind, title, place, *default in map(str.split, fields.split(", ")):
            field = message.field.add(name=title, number=int(place))
            field.label = field.LABEL_REPEATED if kind[0] == "*" else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")).islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = field.TYPE_ENUM if kind in ENUMS else field.TYPE_MESSAGE, f".{kind}"
            if default:
                field.default_value = default[0]
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Node"))
