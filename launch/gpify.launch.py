"""ros2 launch gpify_ros gpify.launch.py model:=MODEL image:=/camera/image_raw"""

from difflib import get_close_matches
from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import LifecycleNode, Node
from launch_ros.parameter_descriptions import ParameterValue

# Each overrides the settings file only when it is given.
OVERRIDES: dict[str, tuple[type | None, str]] = {
    "model": (str, "The model folder that `gpify train` wrote."),
    "device": (str, "auto, cpu, cuda or cuda:N."),
    "image_transport": (str, "raw or compressed."),
    "autostart": (bool, "false waits for a lifecycle manager."),
    "threshold": (float, "Replaces the model's threshold."),
    "max_rate": (float, "The most frames to classify in a second."),
    "threads": (int, "The most CPU cores to classify a frame with."),
    "compile": (bool, "On a GPU, true compiles faster kernels before going active."),
    "save_declined": (str, "A folder for declined frames."),
    "save_limit_mb": (float, "Saving stops while that folder holds this many megabytes."),
    "allowed_labels": (None, "The labels that may open the gate, such as [grass,gravel]."),
    "timeout": (float, "The gate locks when its newest accepted frame is this many seconds old."),
    "use_receipt_time": (bool, "true for a camera with no usable clock."),
    "unlock_after": (int, "How many accepted frames in a row open the gate."),
    "lock_after": (int, "How many declined frames in a row lock it."),
    "future_tolerance": (float, "How many seconds a stamp may be ahead of the gate's clock."),
    "allow_repeated_images": (bool, "true for a simulator whose picture may stand still."),
    "heartbeat_period": (float, "Seconds between the gate's messages while no verdict comes."),
    "use_sim_time": (bool, "true follows /clock."),
}


def generate_launch_description() -> LaunchDescription:
    settings = Path(__file__).parents[1] / "config" / "gpify.yaml"
    arguments = {
        **{name: ("", description) for name, (_, description) in OVERRIDES.items()},
        "image": ("image", "The camera's topic, without /compressed."),
        "namespace": ("", "One for each camera."),
        "respawn": ("false", "true starts the classifier again whenever it ends."),
        "params_file": (str(settings), "The settings file."),
    }
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_nodes)])


def _nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    settings = Path(given["params_file"]).expanduser()
    # launch_ros would only warn, and start the node without the user's settings.
    if not settings.is_file():
        raise FileNotFoundError(f"params_file {settings} does not exist")
    # launch takes any argument, so a mistyped one would be lost. Others may be a parent file's.
    for name in given.keys() - OVERRIDES.keys():
        meant = get_close_matches(name.lower(), ["params_file", *OVERRIDES], 1, cutoff=0.9)
        if name in ("allowed_classes", "allow_labels", "labels"):
            meant = ["allowed_labels"]
        if meant and meant != [name]:
            raise ValueError(f"there is no launch argument {name}: write {meant[0]}")
    overrides = {
        name: ParameterValue(LaunchConfiguration(name), value_type=kind)
        for name, (kind, _) in OVERRIDES.items()
        if given[name]
    }
    shared = {
        "package": "gpify_ros",
        "namespace": given["namespace"],
        "parameters": [settings, overrides],
        "output": "screen",
    }
    remappings = [("image", given["image"])]
    # If the classifier dies, the gate stays up, so that it keeps saying "locked".
    respawn = {"respawn": given["respawn"].lower() == "true", "respawn_delay": 2.0}
    return [
        LifecycleNode(
            executable="gpify-node", name="gpify", remappings=remappings, **respawn, **shared
        ),
        Node(executable="gpify-gate", name="gpify_gate", **shared),
    ]
