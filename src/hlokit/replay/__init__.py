"""Running a module on a backend, with real or fake data, and comparing results."""
