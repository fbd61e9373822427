"""The demo: a warehouse of real flights, a throwaway Airflow, and the story told on them."""
