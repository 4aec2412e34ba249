"""Construction of an ONNX graph by a sequence of calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from malstm.errors import import_optional

OPSET, IR_VERSION = 17, 8  # supported by mobile and browser runtimes
type Shape = Sequence[int | str]


class GraphBuilder:
    """A string operand names a value. Others become constants, with int64 for Python integers."""

    def __init__(self, name: str) -> None:
        self._onnx = import_optional("onnx", extra="onnx")
        self._model = self._onnx.ModelProto(ir_version=IR_VERSION, producer_name="malstm")
        self._model.opset_import.add(domain="", version=OPSET)
        self._graph = self._model.graph
        self._graph.name = name

    def add_input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._graph.input.append(self._describe_value(name, dtype, shape))
        return name

    def add_output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._graph.node.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._graph.output.append(self._describe_value(name, dtype, shape))

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.add_node(operator, 1, *operands, **attributes)[0]

    def add_node(
        self, operator: str, output_count: int, *operands: Any, **attributes: Any
    ) -> list[str]:
        inputs = [
            operand if isinstance(operand, str) else self._add_constant(operand)
            for operand in operands
        ]
        name = f"{operator}_{len(self._graph.node)}"
        outputs = [f"{name}.{index}" for index in range(output_count)]
        node = self._onnx.helper.make_node(operator, inputs, outputs, name, **attributes)
        self._graph.node.append(node)
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=self._to_tensor_type(dtype))

    def to_bytes(self) -> bytes:
        return self._model.SerializeToString()

    def _add_constant(self, value: Any) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def _describe_value(self, name: str, dtype: DTypeLike, shape: Shape) -> Any:
        return self._onnx.helper.make_tensor_value_info(name, self._to_tensor_type(dtype), shape)

    def _to_tensor_type(self, dtype: DTypeLike) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
