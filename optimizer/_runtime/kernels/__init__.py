"""Calling generated kernels: their arguments, their threads, and outputs that grow."""
