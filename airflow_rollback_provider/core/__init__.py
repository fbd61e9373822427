"""Records, the saga state machine, errors and ports. Standard library only."""
