# The classes of a model, in the order of `class_id` and `class_confidences`.
string model_id
string[] names
