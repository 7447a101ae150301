"""Running plans. It sees plans and tensors, never the cost model."""
