"""Where the rounds and bytes of a run go, as tables and as a timeline."""
