"""Generate an ONNX graph that contains both the encoder and the network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nkd._utils.errors import make_missing_package_error
from nkd.model import CategoryMap, Ramps, Student

OUTPUT_NAMES = ("score", "class")
NUMERIC_TENSOR = "nkd/numbers"  # all numeric inputs, with shape (column_count, row_count)
# Fixed, so that the file does not depend on which onnx package wrote it.
IR_VERSION = 8
OPSET = 17
ML_OPSET = 3


def build_input_names(student: Student) -> list[str]:
    """Return each column's ONNX input name: the column name, prefixed with underscores if it would collide."""
    names: list[str] = []
    for name in student.encoder.columns:
        while name in (*OUTPUT_NAMES, *names, "") or name.startswith("nkd/"):
            name = f"_{name}"
        names.append(name)
    return names


class _GraphBuilder:
    """Accumulates a graph's nodes and constants. Each method returns the name of the tensor that it adds."""

    def __init__(self) -> None:
        try:
            import onnx
        except ImportError:
            raise make_missing_package_error("the onnx format", "onnx") from None
        self.onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def add_constant(self, values: Any, dtype: Any = np.float32, name: str = "") -> str:
        """Add an initialiser. One with the `name` of an input is that input's default."""
        name = name or f"nkd/constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def add_node(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"nkd/{operator}{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, inputs, [output], **attributes))
        return output


def generate_onnx_graph(student: Student, name: str, origin: str) -> bytes:
    """Return a serialised ONNX model with the outputs `score` and `class`.

    Each column is a float or string input of shape (row_count,). The input of a host feature is optional, with a
    default of 0. `origin` goes into the model's doc string.
    """
    graph = _GraphBuilder()
    names = build_input_names(student)
    numeric_count = len(student.encoder.numeric_columns)
    numeric_inputs, categorical_inputs = names[:numeric_count], names[numeric_count:]

    host_inputs = [name for name in numeric_inputs if name in student.encoder.host_columns]
    tensors = {name: name for name in numeric_inputs}
    if host_inputs:
        shape = graph.add_node("Shape", next(name for name in names if name not in host_inputs))
        tensors |= {name: graph.add_node("Expand", graph.add_constant([0], name=name), shape) for name in host_inputs}
    sums = _add_first_layer(graph, student, list(tensors.values()), categorical_inputs)
    for layer in student.layers[1:]:
        activations = graph.add_node("Relu", sums)
        sums = graph.add_node("Gemm", activations, graph.add_constant(layer.weights), graph.add_constant(layer.bias))
    _add_outputs(graph, margins=sums)

    description = f"{origin}. A score above 0 is an attack. Classes: {list(student.classes)!a}"
    return _serialise_graph(graph, name, description, numeric_inputs, categorical_inputs)


def _add_first_layer(
    graph: _GraphBuilder, student: Student, numeric_inputs: Sequence[str], categorical_inputs: Sequence[str]
) -> str:
    """Add the first layer: a Gemm over the ramps, plus an embedding lookup for each categorical column.

    The first term includes the bias.
    """
    encoder = student.encoder
    weights, bias = student.layers[0]
    terms = []
    if numeric_inputs:
        inputs = _add_ramp_inputs(graph, encoder.ramps, numeric_inputs)
        ramp_weights = weights[: len(encoder.ramps.column)]
        terms.append(
            graph.add_node("Gemm", inputs, graph.add_constant(ramp_weights), graph.add_constant(bias), transA=1)
        )
    unknown_row = np.zeros_like(bias)  # code 0 adds nothing
    for input_name, category_map, input_slice in zip(
        categorical_inputs, encoder.category_maps, encoder.category_slices, strict=True
    ):
        codes = _add_category_encoder(graph, category_map, input_name)
        rows = np.vstack([unknown_row, weights[input_slice]])
        if not terms:
            rows += bias
        terms.append(graph.add_node("Gather", graph.add_constant(rows), codes))
    return graph.add_node("Sum", *terms)


def _add_ramp_inputs(graph: _GraphBuilder, ramps: Ramps, numeric_inputs: Sequence[str]) -> str:
    """Add the piecewise-linear encoding, with shape (ramp_count, row_count) so that Gather copies contiguous rows."""
    first_axis = graph.add_constant([0], np.int64)
    rows = [graph.add_node("Unsqueeze", column, first_axis) for column in numeric_inputs]
    table = graph.add_node("Concat", *rows, axis=0, output=NUMERIC_TENSOR)
    raw_values = graph.add_node("Gather", table, graph.add_constant(ramps.column, np.int64))
    shifted = graph.add_node("Sub", raw_values, graph.add_constant(ramps.low[:, None]))
    scaled = graph.add_node("Mul", shifted, graph.add_constant(ramps.scale[:, None]))
    clipped = graph.add_node("Clip", scaled, graph.add_constant(0), graph.add_constant(1))
    is_missing = graph.add_node("IsNaN", raw_values)
    return graph.add_node("Where", is_missing, graph.add_constant(ramps.fill[:, None]), clipped)


def _add_category_encoder(graph: _GraphBuilder, category_map: CategoryMap, input_name: str) -> str:
    codes = _map_case_variants(category_map)
    return graph.add_node(
        "LabelEncoder",
        input_name,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=0,
    )


def _map_case_variants(category_map: CategoryMap) -> dict[str, int]:
    """Return the code of each common case variant of each category.

    ONNX compares strings exactly, and its case folding depends on the locale.
    """
    codes = {}
    for value in category_map.values:
        for variant in (str(value), value.lower(), value.upper(), value.title(), value.capitalize()):
            if code := category_map.encode_value(variant):
                codes[variant] = code
    return codes


def _add_outputs(graph: _GraphBuilder, margins: str) -> None:
    graph.add_node("ReduceMax", margins, axes=[1], keepdims=0, output="score")
    left_padding = graph.add_constant([0, 1, 0, 0], np.int64)
    logits = graph.add_node("Pad", margins, left_padding)  # the normal logit is 0, and wins a tie
    graph.add_node("ArgMax", logits, axis=1, keepdims=0, output="class")


def _serialise_graph(
    graph: _GraphBuilder, name: str, description: str, numeric_inputs: Sequence[str], categorical_inputs: Sequence[str]
) -> bytes:
    helper = graph.onnx.helper
    types = graph.onnx.TensorProto
    optional_inputs = {constant.name for constant in graph.constants}

    def declare_vectors(names: Sequence[str], element_type: int) -> list[Any]:
        return [
            helper.make_tensor_value_info(tensor, element_type, [None if tensor in optional_inputs else "rows"])
            for tensor in names
        ]

    inputs = declare_vectors(numeric_inputs, types.FLOAT) + declare_vectors(categorical_inputs, types.STRING)
    outputs = declare_vectors(["score"], types.FLOAT) + declare_vectors(["class"], types.INT64)
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)],
        producer_name="nkd",
        doc_string=description,
    )
    return bytes(model.SerializeToString())
