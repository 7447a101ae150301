"""The HTTP service, started by `einplan serve`. Its interface is its routes."""
