"""count_weights.py MODEL: says how much of a file that came quantised really is."""

import sys

import graphs
import onnx
from quantised import print_share

if __name__ == "__main__":
    print_share(graphs.weights(onnx.load(sys.argv[1], load_external_data=False).graph))
