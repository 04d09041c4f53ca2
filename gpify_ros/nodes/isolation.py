"""Keeps the demo's and the tests' ROS traffic away from any real robot. It imports no ROS."""

import os
import secrets

# Any of these could lead discovery, or traffic, off this machine.
_WAYS_OUT = (
    "CYCLONEDDS_URI",
    "FASTDDS_BUILTIN_TRANSPORTS",
    "FASTDDS_DEFAULT_PROFILES_FILE",
    "FASTDDS_ENVIRONMENT_FILE",
    "FASTRTPS_DEFAULT_PROFILES_FILE",
    "RMW_IMPLEMENTATION",
    "ROS_DISCOVERY_SERVER",
    "ROS_LOCALHOST_ONLY",
    "ROS_STATIC_PEERS",
)


def isolate() -> None:
    """Confine this process and its children to localhost, in a domain that the user is not in."""
    for name in _WAYS_OUT:
        os.environ.pop(name, None)
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["SKIP_DEFAULT_XML_FILE"] = "1"
    if os.environ.get("ROS_DISTRO") == "humble":
        os.environ["ROS_LOCALHOST_ONLY"] = "1"
    domains = {str(number) for number in range(50, 100)} - {os.environ.get("ROS_DOMAIN_ID")}
    os.environ["ROS_DOMAIN_ID"] = secrets.choice(sorted(domains))


def private_namespace() -> str:
    return f"/gpify_private_{secrets.token_hex(4)}"
