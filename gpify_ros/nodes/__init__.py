"""The ROS 2 side. No other package imports rclpy."""
