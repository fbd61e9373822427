"""The one service behind every front. Nothing here imports Airflow."""

from airflow_rollback_provider.service.results import PruneResult, Result, StepReport
from airflow_rollback_provider.service.sagas import SagaService

__all__ = ["PruneResult", "Result", "SagaService", "StepReport"]
