"""For consumers: put a message that failed on its retry queue, as it was received."""

from redriver.sdk._errors import ForwardError, MappingError
from redriver.sdk._forward import forward_failure, forward_failures
from redriver.sdk._steps import step

__all__ = ["ForwardError", "MappingError", "forward_failure", "forward_failures", "step"]
