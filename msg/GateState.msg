# Whether the robot may act. It comes with each verdict and each heartbeat: treat silence as locked.

# No verdict has come yet, or nobody filled the message in.
uint8 STARTING=0
uint8 OPEN=1
# Frames are accepted, but not yet enough of them in a row.
uint8 CONFIRMING=2
uint8 DECLINED=3
# The image was bad, or inference failed.
uint8 NO_RESULT=4
uint8 LABEL_NOT_ALLOWED=5
uint8 LABEL_CHANGED=6
uint8 MODEL_CHANGED=7
# Older than the timeout, or than the frame before.
uint8 OLD_STAMP=8
uint8 REPEATED_STAMP=9
uint8 ZERO_STAMP=10
uint8 FUTURE_STAMP=11
uint8 TIME_JUMP=12
# Simulated time stands still, or has not started.
uint8 CLOCK_STALLED=13
# No fresh verdict came within the timeout.
uint8 SILENCE=14
# The gate is shutting down.
uint8 STOPPED=15
# Several cameras or crops feed this gate, or a second gate publishes on its topics.
uint8 CONFLICT=16
# The stamps are fresh, but no new picture came within the timeout.
uint8 REPEATED_IMAGE=17

# When the gate decided, and the camera's frame_id.
std_msgs/Header header

# True exactly when the reason is OPEN.
bool open
uint8 reason

# The verdict that the state rests on. While the gate is open, it is the newest accepted one.
builtin_interfaces/Time image_stamp
int32 class_id -1
string label
float32 confidence
string model_id
