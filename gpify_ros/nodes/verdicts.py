"""Between `Result` and `ClassificationConfidence`, whose fields have the same names."""

from dataclasses import fields

from sensor_msgs.msg import RegionOfInterest
from std_msgs.msg import Header

from gpify_ros.model.result import Result, Roi, Status
from gpify_ros.msg import ClassificationConfidence


def to_message(result: Result, header: Header) -> ClassificationConfidence:
    converted = {"status": int(result.status), "roi": RegionOfInterest(**vars(result.roi))}
    return ClassificationConfidence(
        header=header, accepted=result.accepted, **(vars(result) | converted)
    )


def from_message(message: ClassificationConfidence) -> Result:
    values = {field.name: getattr(message, field.name) for field in fields(Result)}
    values["status"] = Status(message.status)
    values["class_confidences"] = tuple(message.class_confidences)
    values["roi"] = Roi(*(getattr(message.roi, field.name) for field in fields(Roi)))
    return Result(**values)
