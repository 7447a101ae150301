"""Networks of many small tensors, most of whose steps cost less to run than to plan."""
