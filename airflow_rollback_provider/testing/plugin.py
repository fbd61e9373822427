"""The pytest plugin. Every pytest run loads it, so it imports nothing more until a fixture is used."""
