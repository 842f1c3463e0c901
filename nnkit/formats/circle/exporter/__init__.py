"""Write Circle and TFLite files."""

from nnkit.formats.circle.exporter.copy import copy_circle
from nnkit.formats.circle.exporter.encode import encode_circle

__all__ = ["copy_circle", "encode_circle"]
