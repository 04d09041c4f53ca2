<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS for large images. Start the camera, which is the publisher, with
    export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml

  The default shared-memory segment is 512 KiB, which is less than one 640 x 480 colour frame.
  This adds a larger one, which Fast DDS prefers because it comes first.

  It declares no network transport. ROS adds its own, which reaches other computers or keeps to this
  one, as you have set. A UDP transport here would defeat ROS_LOCALHOST_ONLY=1 on Humble.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>roomy_shared_memory</transport_id>
      <type>SHM</type>
      <!-- 48 MiB: two frames of 3840 x 2160 rgb8, and under Docker's default /dev/shm of 64 MiB. -->
      <segment_size>50331648</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>roomy_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
