"""What is to be computed: subscripts, the hypergraph of indices, and the arithmetic."""
