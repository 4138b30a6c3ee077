"""Finds the ONNX nodes behind ncnn's layers. pnnx keeps none of their names, so both graphs are walked side by side.

A layer stands for the nearest node of its kind behind the nodes that its inputs stand for. Of equal ones it takes the
first, since pnnx keeps their order.
"""

from layers import FOLLOWERS, Network, Node
from param import Layer

PRODUCTS = {"Gemm", "MatMul", "Einsum"}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
SLICES = {"Slice", "Split", "Gather"}
# By the start of a layer's type. Any other type is an ONNX operator's name, but for its case.
KINDS = {
    "Convolution": {"Conv"},
    "Deconvolution": {"ConvTranspose"},
    "Pooling": {"MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean"},
    "Reduction": {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"},
    "UnaryOp": {"Abs", "Neg", "Floor", "Ceil", "Sqrt", "Exp", "Log", "Sin", "Cos", "Reciprocal", "Tanh"},
    "LayerNorm": {"LayerNormalization", "ReduceMean"},
    "BatchNorm": {"BatchNormalization"},
    "InstanceNorm": {"InstanceNormalization"},
    "GroupNorm": {"GroupNormalization", "InstanceNormalization"},
    "MultiHeadAttention": {"Attention", *PRODUCTS},
    "ReLU": {"Relu", "LeakyRelu"},
    "GELU": {"Gelu", "Erf"},
    "Swish": {"Swish", "Sigmoid"},
    "HardSwish": {"HardSwish", "HardSigmoid"},
    "Embed": {"Gather"},
    "Interp": {"Resize", "Upsample"},
    "Permute": {"Transpose"},
    "Padding": {"Pad"},
    "PixelShuffle": {"DepthToSpace"},
    **dict.fromkeys(["InnerProduct", "Gemm", "MatMul"], PRODUCTS),
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "ExpandDims"], RESHAPES),
    **dict.fromkeys(["Slice", "Crop"], SLICES),
}
# By a `BinaryOp`'s first parameter.
BINARY = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Sub", "Div", "Pow"]
# pnnx may drop these, or merge them into a neighbour.
MOVING = RESHAPES | SLICES | {"Transpose", "Pad", "Cast", "Expand"}
# It folds these into the layer before, or makes one layer of several.
FOLDED = FOLLOWERS | {"Sub", "Div", "Pow", "Sqrt", "Erf", "ReduceMean"}


def is_of_kind(node: Node, layer: Layer) -> bool:
    if layer.kind == "BinaryOp":
        return node.op in BINARY[layer.number("0") :][:1]
    known = next((ops for start, ops in KINDS.items() if layer.kind.startswith(start)), None)
    return node.op in known if known else node.op.lower() == layer.kind.lower()


class Walk:
    """`inputs` has the ONNX model's input for each blob that is one."""

    def __init__(self, network: Network, inputs: dict[str, str]) -> None:
        self.positions = {name: position for position, name in enumerate(network.nodes)}
        self.readers: dict[str, list[Node]] = {}
        for node in network.nodes.values():
            for tensor in node.inputs:
                self.readers.setdefault(tensor, []).append(node)
        # For each blob, the nearest tensors at or before it that are known, and the nodes of the layer that made them.
        self.tensors = {blob: [name] for blob, name in inputs.items()}
        self.makers: dict[str, list[str]] = {}
        self.taken: set[str] = set()

    def paths(self, tensors: list[str]) -> dict[str, list[Node]]:
        """The shortest way to each node that lies behind only such nodes as pnnx may have merged away."""
        found: dict[str, list[Node]] = {}
        waiting: list[tuple[str, list[Node]]] = [(tensor, []) for tensor in tensors]
        for tensor, way in waiting:
            for node in self.readers.get(tensor, []):
                if node.name not in found:
                    found[node.name] = [*way, node]
                    if node.op in MOVING | FOLDED:
                        waiting += [(output, found[node.name]) for output in node.outputs]
        return found

    def nearest(self, layer: Layer, paths: list[dict[str, list[Node]]]) -> Node | None:
        def distance(node: Node) -> tuple[int, int, int]:
            lengths = [len(of_input[node.name]) for of_input in paths if node.name in of_input]
            return -len(lengths), min(lengths), self.positions[node.name]

        ends = (way[-1] for of_input in paths for way in of_input.values())
        free = (node for node in ends if node.name not in self.taken and is_of_kind(node, layer))
        return min(free, key=distance, default=None)

    def rest_of_attention(self, first: Node, before: list[str]) -> list[Node]:
        """From the first projection to the last: the other two, both products, and the Softmax between them."""
        nodes = [first]
        for _ in range(3):
            ends = [way[-1] for way in self.paths(nodes[-1].outputs).values()]
            for softmax in [node for node in ends if node.op == "Softmax"][:1]:
                nodes.append(softmax)
                ends = [way[-1] for way in self.paths(softmax.outputs).values()]
            nodes += [node for node in ends if node.op in PRODUCTS][:1]
        others = [way[-1] for way in self.paths(before).values() if way[-1].op in PRODUCTS]
        last = self.positions[nodes[-1].name]
        return [node for node in others if node not in nodes and self.positions[node.name] < last] + nodes

    def step(self, layer: Layer) -> list[str]:
        """The layer's nodes. Later steps add to this list what they find to be folded into it."""
        sources = [self.tensors.get(blob, []) for blob in layer.inputs]
        before = [tensor for tensors in sources for tensor in tensors]
        paths = [self.paths(tensors) for tensors in sources]
        # ncnn's Split only hands one blob to several readers.
        node = None if layer.kind == "Split" else self.nearest(layer, paths)
        if node is None:
            for blob in layer.outputs:
                self.tensors.setdefault(blob, before)
            return []
        for way in (of_input[node.name] for of_input in paths if node.name in of_input):
            maker = next((self.makers[name] for name in way[0].inputs if name in before and name in self.makers), [])
            folded = [one.name for one in way[:-1] if one.op in FOLDED and one.name not in self.taken]
            maker += folded
            self.taken.update(folded)
        is_attention = layer.kind == "MultiHeadAttention" and node.op != "Attention"
        nodes = self.rest_of_attention(node, before) if is_attention else [node]
        names, outputs = [one.name for one in nodes], nodes[-1].outputs
        self.taken.update(names)
        self.makers |= dict.fromkeys(outputs, names)
        for index, blob in enumerate(layer.outputs):
            # One layer may stand for several Slice nodes.
            self.tensors[blob] = [outputs[index]] if len(outputs) >= len(layer.outputs) else before
        return names
