"""Where two programs part, found by matching their values."""
