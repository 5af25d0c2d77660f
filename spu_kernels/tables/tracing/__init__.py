"""What becomes of a table's columns in a user's function: each module goes over the function's equations."""
