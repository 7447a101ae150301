"""Reading and writing tensors as files."""

from optimizer._files.loading import load
from optimizer._files.saving import save

__all__ = ["load", "save"]
