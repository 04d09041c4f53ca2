# Settings for the classifier node. Copy this file, and start the node with
#   ros2 launch gpify_ros gpify.launch.py params_file:=my.yaml image:=/camera/image_raw
# A launch argument of the same name overrides a setting here.

# Every node, in any namespace. Settings under a node's name would override launch arguments.
/**:
  ros__parameters:
    # The folder that `gpify train` wrote. It must be given here or as model:=FOLDER.
    model: ""

    # auto takes the first CUDA GPU if there is one, and else the CPU.
    # With cuda or cuda:N, a missing GPU is an error.
    device: auto

    # raw takes sensor_msgs/Image from the topic `image`.
    # compressed takes sensor_msgs/CompressedImage from that topic plus /compressed.
    image_transport: raw

    # true loads the model and starts at once. false waits for a lifecycle manager.
    autostart: true
