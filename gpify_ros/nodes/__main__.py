"""`python -m gpify_ros.nodes classifier|gate --ros-args ...`, which is how the demo starts them."""

import sys

from gpify_ros.entry import classifier_node, gate_node

if __name__ == "__main__":
    {"classifier": classifier_node, "gate": gate_node}[sys.argv.pop(1)]()
