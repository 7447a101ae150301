"""Running plans. Executors see plans and tensors, never the cost model."""
