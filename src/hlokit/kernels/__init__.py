"""What each op computes, in NumPy, a file for each family."""
