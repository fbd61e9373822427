"""The inbox: an Airflow plugin with server-rendered pages, and the JSON routes under them."""

PREFIX = "/rollback"
