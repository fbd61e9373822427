"""Steps that are not tables."""
