# A Nav2 robot that stops when the gate locks. Leave Nav2's topics as they are, and move the base:
#
#   Nav2 --cmd_vel--> twist_mux --cmd_vel_base--> the base
#
# The base must listen to cmd_vel_base and no longer to cmd_vel. With gpify.launch.py running:
#   ros2 run twist_mux twist_mux --ros-args --params-file twist_mux.yaml -r cmd_vel_out:=cmd_vel_base
#   python3 brake.py --ros-args --params-file twist_mux.yaml
#
# A lock only drops navigation's commands. The base would coast on the last one, so brake.py sends
# zero velocity. An operator outranks both, and so can drive clear.

/**:
  ros__parameters:
    # Nav2 sends Twist on Humble and Jazzy. Set true where it sends TwistStamped.
    # If twist_mux aborts with "use_stamped has already been declared", upgrade it.
    use_stamped: false

    topics:
      # All that Nav2 finally sends, after its velocity smoother and its collision monitor.
      navigation: {topic: cmd_vel, timeout: 0.5, priority: 10}
      brake: {topic: cmd_vel_brake, timeout: 0.2, priority: 30}
      # Not cmd_vel_teleop, which is the input of Nav2's assisted teleop.
      teleop: {topic: cmd_vel_operator, timeout: 0.5, priority: 40}

    locks:
      # With a timeout of 0, a gate that died while open would leave the lock open.
      gpify: {topic: gate/locked, timeout: 0.3, priority: 20}
