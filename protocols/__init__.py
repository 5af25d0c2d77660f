"""MPC protocols, and the graph, scheduler, executor and transports that carry them."""
