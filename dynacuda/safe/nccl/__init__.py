"""Communication among GPUs, through NCCL."""

from ..._errors import CommunicationError
from ._communicator import Communicator, unique_id
from ._operations import group

__all__ = ["CommunicationError", "Communicator", "group", "unique_id"]
