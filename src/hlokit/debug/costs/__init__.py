"""What a module costs, told from its shapes alone."""
