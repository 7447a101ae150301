"""The cost model and the schedulers. They see statistics, never tensors."""
