<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS for large images. Start the camera, which is the publisher, with
    export FASTRTPS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml

  The default shared-memory segment is 512 KiB, which is less than one 640 x 480 colour frame.
  UDP stays, so that other computers are still reached.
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
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>roomy_shared_memory</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
