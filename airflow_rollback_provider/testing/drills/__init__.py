"""Drills: a user's own saga, failed after each of its steps in a throwaway Airflow, and judged by the data."""
