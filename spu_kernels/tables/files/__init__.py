"""Tables in the clear, at their owner and at a receiver. All but `request` need the extra."""
