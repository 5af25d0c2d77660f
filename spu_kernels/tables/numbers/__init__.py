"""Decimals and float64 in 64-bit integer arithmetic, so that they need no wider ring. For use within a `step`."""
