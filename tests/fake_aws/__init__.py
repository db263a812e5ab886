"""A stateful fake of the AWS services that the controller calls. See README.md."""

from .errors import AwsError, Drop
from .fake import Call, FakeAws
from .moto import Moto
from .policy import Need, allows

__all__ = ["AwsError", "Call", "Drop", "FakeAws", "Moto", "Need", "allows"]
