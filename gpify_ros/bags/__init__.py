"""Frames and their labels out of bags, with no need for ROS."""
