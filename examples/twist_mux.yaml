# A mobile base that stops when the gate locks. With gpify.launch.py running:
#   ros2 run twist_mux twist_mux --ros-args --params-file twist_mux.yaml -r cmd_vel_out:=cmd_vel
#   python3 brake.py --ros-args --params-file twist_mux.yaml
#
# A lock only drops navigation's commands. The base would coast on the last one, so brake.py sends
# zero velocity. Teleop outranks both, so that an operator can drive clear.

/**:
  ros__parameters:
    # TwistStamped. Humble's twist_mux knows only Twist, and needs false.
    use_stamped: true

    topics:
      navigation: {topic: cmd_vel_nav, timeout: 0.5, priority: 10}
      brake: {topic: cmd_vel_brake, timeout: 0.2, priority: 30}
      teleop: {topic: cmd_vel_teleop, timeout: 0.5, priority: 40}

    locks:
      # With a timeout of 0, a gate that died while open would leave the lock open.
      gpify: {topic: gate/locked, timeout: 0.3, priority: 20}
