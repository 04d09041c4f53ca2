"""The gate's state machine. It needs neither ROS nor torch."""
