"""Migrations on SQL engines whose DDL is transactional. Rows are restored by `backends.rows`."""
