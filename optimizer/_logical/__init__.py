"""What is to be computed: the DAG of a program, its operators and their algebra, and its types."""
