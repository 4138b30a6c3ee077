"""Which of the user's nodes hb_mapper computes as one operator."""

from __future__ import annotations

from collections import defaultdict

from layers import Network, Node

ACTIVATIONS = {"Relu", "Clip"}
# What the BPU computes within a convolution, in this order. hb_mapper makes convolutions of Gemm too.
AFTER_CONVOLUTION = [{"BatchNormalization"}, {"Add"}, ACTIVATIONS]
AFTER = {"Add": [ACTIVATIONS], **dict.fromkeys(["Conv", "ConvTranspose", "Gemm"], AFTER_CONVOLUTION)}
# Activations that exporters write as several nodes, by the node that marks each, and the pass that fuses it.
FUSING_PASSES = {"Sigmoid": "fuse_to_swish", "Softplus": "fuse_to_mish", "Erf": "fuse_to_gelu"}
FUSING_PASSES |= {"HardSigmoid": "fuse_to_hardswish", "Clip": "fuse_to_hardswish"}
IN_ACTIVATIONS = {*FUSING_PASSES, "Tanh", "Add", "Mul", "Div"}


class Fusions:
    def __init__(self, network: Network) -> None:
        self.producers = network.producers
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in network.nodes.values():
            for tensor in node.inputs:
                self.readers[tensor].append(node)

    def after(self, node: Node) -> list[Node]:
        """The sum and the activation that follow a layer."""
        fused = [node]
        for ops in AFTER.get(node.op, []):
            following = self.readers[fused[-1].outputs[0]]
            if len(following) == 1 and following[0].op in ops:
                fused += following
        return fused[1:]

    def before(self, last: Node) -> list[Node]:
        """The other nodes of an activation that ends in this one, such as the Sigmoid in `x * Sigmoid(x)`."""
        if last.op not in ("Mul", "Div"):
            return []
        parts, arguments = [last], set()
        for part in parts:
            for tensor in part.inputs:
                source = self.producers.get(tensor)
                if source and source.op in IN_ACTIVATIONS and len(self.readers[tensor]) == 1:
                    parts.append(source)
                elif source and source.op != "Constant":
                    arguments.add(tensor)
        # Each of these activations reads its one argument twice.
        reads = sum(tensor in arguments for part in parts for tensor in part.inputs)
        is_activation = (len(arguments), reads) == (1, 2) and any(part.op in FUSING_PASSES for part in parts)
        return parts[1:] if is_activation else []
