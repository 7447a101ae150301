"""The search for the steps of one sum of products: which tensors meet, in which loops and formats."""
