"""The service's log on stderr: one line for each event, as text or JSON."""

import json
import logging
from datetime import datetime, timezone

from batchwell._core.pillow import ignore_warnings
from batchwell_service.settings import Settings
from batchwell_service.system.terminal import printable


class _OneLine(logging.Formatter):
    """Formats a record as one line, whatever its message holds."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, timezone.utc)
        fields = {
            "time": when.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": super().format(record),  # with the traceback, if there is one
        }
        return json.dumps(fields) if self._as_json else printable(" ".join(fields.values()))


def configure_logs(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine(settings.log_format == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("batchwell").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    ignore_warnings()
