"""Reading and writing tensors as files."""

from optimizer._files.loading import load, load_together
from optimizer._files.saving import check_savable, save

__all__ = ["check_savable", "load", "load_together", "save"]
