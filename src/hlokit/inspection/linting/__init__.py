"""`lint`: what makes a step slow or large, why, and what to change."""
