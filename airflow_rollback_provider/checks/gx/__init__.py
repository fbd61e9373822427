"""How `Expectations` drives Great Expectations. No data context is made, so no project, store or cloud is used."""
