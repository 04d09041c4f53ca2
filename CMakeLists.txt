cmake_minimum_required(VERSION 3.16)
project(gpify_ros)

find_package(ament_cmake REQUIRED)
find_package(ament_cmake_python REQUIRED)
find_package(builtin_interfaces REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(sensor_msgs REQUIRED)
find_package(std_msgs REQUIRED)

# ROS wheels from PyPI export include folders that existed only where they were built.
foreach(dependency builtin_interfaces geometry_msgs sensor_msgs service_msgs std_msgs)
  set(target ${dependency}::${dependency}__rosidl_generator_py)
  if(TARGET ${target})
    get_target_property(folders ${target} INTERFACE_INCLUDE_DIRECTORIES)
    set(existing "")
    foreach(folder IN LISTS folders)
      if(EXISTS "${folder}")
        list(APPEND existing "${folder}")
      endif()
    endforeach()
    set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${existing}")
  endif()
endforeach()

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/ClassNames.msg
  msg/ClassificationConfidence.msg
  msg/GateState.msg
  DEPENDENCIES builtin_interfaces sensor_msgs std_msgs)

install(PROGRAMS scripts/ros/gpify scripts/ros/gpify-gate scripts/ros/gpify-node
  DESTINATION lib/${PROJECT_NAME})
install(DIRECTORY config examples launch DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()

# rosidl owns the Python package of this name, and gives it an empty __init__.py, on newer
# distributions from within ament_package(). This rule comes last so that ours replaces it.
install(DIRECTORY gpify_ros/ DESTINATION ${PYTHON_INSTALL_DIR}/${PROJECT_NAME}
  PATTERN "__pycache__" EXCLUDE
  PATTERN "*.pyc" EXCLUDE
  PATTERN "*.so" EXCLUDE
  PATTERN "msg" EXCLUDE
  PATTERN "msg/*" EXCLUDE)
