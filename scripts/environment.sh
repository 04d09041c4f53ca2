# Sourced by the other scripts. Makes .venv if it is missing or out of date, and activates it.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# .venv has its own ROS, which a sourced distribution would shadow.
unset PYTHONPATH AMENT_PREFIX_PATH CMAKE_PREFIX_PATH COLCON_PREFIX_PATH ROS_DISTRO
unset RMW_IMPLEMENTATION _ROS_WHEELS_BOOTSTRAP_COMPLETE

wanted=$(cd "$root" && cat pyproject.toml setup.py CMakeLists.txt requirements-rosidl.txt msg/* | cksum)
if [ "$(cat "$root/.venv/installed" 2>/dev/null)" != "$wanted" ]; then
  echo "Installing into $root/.venv. The first time, torch is a download of a few GB." >&2
  "${PYTHON:-python3}" -m venv "$root/.venv"
  "$root/.venv/bin/python" -m pip install --quiet --editable "$root[ros,demo,test]" >&2
  echo "$wanted" >"$root/.venv/installed"
fi
source "$root/.venv/bin/activate"
