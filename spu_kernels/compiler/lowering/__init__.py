"""The last step of compiling: a rule for each primitive records it as operations of the HAL."""
