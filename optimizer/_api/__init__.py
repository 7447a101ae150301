"""The public functions and classes, where planning meets execution."""
