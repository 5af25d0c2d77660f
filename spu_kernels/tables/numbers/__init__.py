"""Decimals and float64 from 64-bit integers, so that they need no wider ring. For use within a `step`."""
