"""From a JAX function to operations of the hardware abstraction layer."""
