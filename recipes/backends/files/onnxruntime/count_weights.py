"""count_weights.py MODEL: says how much of a file that came quantised really is."""

import sys

import graphs
import onnx
from layers import Network
from quantised import print_share

if __name__ == "__main__":
    if Network().raised("fp32"):
        sys.exit("error: `nodes` cannot raise a node of a file that is already quantised; give the float model")
    print_share(graphs.weights(onnx.load(sys.argv[1], load_external_data=False).graph))
