from gpify_ros.entry import command_line

command_line()
