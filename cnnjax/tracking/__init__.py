"""Everything that touches MLflow. Only `store`, `writer` and `export` import it."""

import os

# MLflow reads these as it is imported. The first two keep it off the network.
QUIET_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}


def configure_mlflow() -> None:
    os.environ.update(QUIET_MLFLOW)
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # A blind retry could create a run twice. The tracker looks before it tries again.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
