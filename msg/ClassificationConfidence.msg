# The verdict on one camera frame. Act only when `accepted` is true.

# Nobody filled the message in.
uint8 NO_RESULT=0
# The confidence reached the threshold.
uint8 ACCEPTED=1
# Declined: the frame looks familiar, but softmax is torn between classes.
uint8 AMBIGUOUS=2
# Declined: the frame is not enough like the training photos.
uint8 UNFAMILIAR=3
# The image could not be decoded.
uint8 BAD_IMAGE=4
# The network failed, or gave a value that is not a number.
uint8 INFERENCE_ERROR=5
# Declined: the frame has too little contrast to show anything, as under a lens cap.
uint8 BLANK=6
# Declined: the most likely class had no training photos.
uint8 UNTRAINED_CLASS=7
# Declined: the most likely class has a name such as "unknown" or "unlabeled".
uint8 UNKNOWN_CLASS=8
# Declined: the frame looks familiar, but the threshold accepts nothing.
uint8 ACCEPTS_NOTHING=9
# Not judged: the image topic mixes several cameras, or several crops of one frame.
uint8 CONFLICT=10

# The image's own header.
std_msgs/Header header

uint8 status
# True exactly when the status is ACCEPTED.
bool accepted

# The most likely class: -1 and empty when there is no result.
int32 class_id -1
string label

# GPify over C classes: (softmax_probability - 1/C) * in_distribution_probability + 1/C.
# Its floor is 1/C. It is 0 when there is no result.
float32 confidence
float32 softmax_probability
float32 in_distribution_probability
float32 log_likelihood
# GPify for each class. They sum to 1.
float32[] class_confidences

# Above 1/C, and 2.0 for a model that accepts nothing.
float32 threshold 2.0
string model_id

# The part of the frame that was judged.
sensor_msgs/RegionOfInterest roi
