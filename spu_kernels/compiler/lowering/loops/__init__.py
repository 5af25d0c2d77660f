"""How a loop with a known number of steps is run: all steps at once, unrolled, or rolled."""
