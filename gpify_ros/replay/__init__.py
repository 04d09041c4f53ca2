"""What the robot would have done: the node and the gate, over recorded bags."""
