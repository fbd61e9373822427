"""Airflow's simple auth manager gives a role for all DAGs. Others give rights for each, which this stands in for."""

from __future__ import annotations

from airflow.api_fastapi.auth.managers.simple import simple_auth_manager


class SimpleAuthManager(simple_auth_manager.SimpleAuthManager):
    """Otto is an admin of no scene's DAGs."""

    def is_authorized_dag(self, *, method, user, access_entity=None, details=None):
        if user.username == "otto" and details and str(details.id).startswith("scene"):
            return False
        return super().is_authorized_dag(method=method, user=user, access_entity=access_entity, details=details)
