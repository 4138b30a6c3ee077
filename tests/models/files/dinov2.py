"""dinov2.py FOLDER OUT: exports DINOv2 for one image of 224 x 224, so that its nodes are those that users get."""

import sys

import torch
from transformers import Dinov2Model

SIDE = 224


def main() -> None:
    folder, out = sys.argv[1:]
    model = Dinov2Model.from_pretrained(folder).eval()
    image = torch.zeros(1, 3, SIDE, SIDE)
    # Without the pooled output, which repeats the first token.
    model.register_forward_hook(lambda _model, _inputs, outputs: outputs.last_hidden_state)
    torch.onnx.export(
        model, image, out, input_names=["pixel_values"], output_names=["last_hidden_state"], opset_version=17
    )


if __name__ == "__main__":
    main()
