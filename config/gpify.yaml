# Settings for the classifier and the gate. Copy this file, and start both with
#   ros2 launch gpify_ros gpify.launch.py params_file:=my.yaml image:=/camera/image_raw
# A launch argument of the same name overrides a setting here.

# Every node, in any namespace.
/**:
  ros__parameters:
    # ---- The classifier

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

    # Replaces the model's threshold. 0 keeps the model's own. It can change at run time.
    threshold: 0.0

    # The most frames to classify in a second. 0 is no limit. It can change at run time.
    max_rate: 0.0

    # The most CPU cores to classify a frame with. 0 takes them all.
    threads: 0

    # On a GPU, true spends up to a minute on faster kernels before the node goes active.
    compile: false

    # A folder for declined frames, at most one a second. Saving stops while it is full.
    save_declined: ""
    save_limit_mb: 500.0

    # ---- The gate. A change at run time locks it, and it starts afresh.

    # The labels that may open it, such as [grass, gravel]. "*" is any.
    allowed_labels: ["*"]

    # It opens after this many fresh, accepted frames in a row with one label,
    unlock_after: 3
    # and locks after this many declined ones.
    lock_after: 1

    # It locks when its newest accepted frame is this many seconds old. `gpify bench` suggests one.
    timeout: 0.5

    # How many seconds a stamp may be ahead of the gate's clock.
    future_tolerance: 0.1

    # For a camera with no usable clock: a frame's age counts from when its verdict came.
    use_receipt_time: false

    # A picture that comes again is no new evidence, so a frozen camera locks the gate.
    # Set this for a simulator or a test publisher, and never on a real robot.
    allow_repeated_images: false

    # Seconds between messages while no verdict comes.
    heartbeat_period: 0.1
