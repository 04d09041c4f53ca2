"""Finds out why a set-up does not work. It loads even where torch or ROS does not."""
