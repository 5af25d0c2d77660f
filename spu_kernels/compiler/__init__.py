"""From a jaxpr to a schedule of messages. Start at pipeline.py."""
