"""One module for each command, with its `execute(call) -> Reply`."""
