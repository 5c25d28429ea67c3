"""The nightly segments under Airflow 2 or 3, for a clone at /opt/gum-dask. Copy this file to the folder of DAGs."""

from datetime import UTC, datetime

from airflow import DAG

try:
    from airflow.providers.standard.operators.bash import BashOperator
except ImportError:  # Airflow 2
    from airflow.operators.bash import BashOperator

# The pipeline reads the days before its date. In Airflow 2, ds starts the interval, which would drop the day that has
# just ended. A run that is started by hand in Airflow 3 may have no interval.
DAY = "{{ (data_interval_end | default(None) or dag_run.run_after) | ds }}"

# One run at a time keeps a backfill in date order. With depends_on_past, one failed night would hold up all later ones.
with DAG(
    "gum_dask_segments",
    schedule="30 2 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
):
    BashOperator(
        task_id="segments",
        bash_command=f"/opt/gum-dask/.venv/bin/gum-dask run /opt/gum-dask/pipelines/nightly-segments.toml --date {DAY}",
        retries=2,  # a new attempt resumes at the step that failed
    )
