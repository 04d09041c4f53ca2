from gpify_ros.entry import classifier_node

classifier_node()
