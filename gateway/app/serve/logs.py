"""Log lines, plain or JSON, with no secret and no message text."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from types import TracebackType

from gateway.app.config.settings import Settings
from gateway.masking import mask

_OURS = ("gateway", "channels")
# Even their warnings and errors may quote a URL, a payload or what somebody wrote.
_TALKATIVE = (
    *("slack_bolt", "slack_sdk", "discord", "telegram"),
    *("openai", "anthropic", "google_genai", "mcp"),
    *("aiohttp", "httpx", "httpcore"),
)
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def configure_logs(settings: Settings) -> None:
    """Send every log record, warning and uncaught exception to standard error, masked."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if settings.log_format == "json" else _Plain())
    level = logging.getLevelNamesMapping()[settings.log_level]
    # The level applies to our own loggers. A library's detail is where the payloads are, and
    # some libraries lower their own level.
    handler.addFilter(lambda it: it.levelno >= logging.WARNING or it.name.startswith(_OURS))
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    for name in _OURS:
        logging.getLogger(name).setLevel(level)
    logging.captureWarnings(True)
    sys.excepthook = _log_uncaught


def _log_uncaught(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    logging.getLogger("gateway").critical("stopped by an error", exc_info=(kind, error, trace))


def _fields(record: logging.LogRecord) -> dict[str, str]:
    """Masked one by one, before any escaping can disguise a secret."""
    error = record.exc_info[1] if record.exc_info else None
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
    }
    if record.name.startswith(_TALKATIVE):
        fields["message"] = f"reported from {record.module}.{record.funcName}:{record.lineno}"
        if error:
            frames = traceback.format_tb(error.__traceback__)
            fields["traceback"] = "".join([*frames, type(error).__name__])
    else:
        fields["message"] = record.getMessage()
        fields |= {key: str(value) for key, value in vars(record).items() if key not in _STANDARD}
        if error:
            fields["traceback"] = "".join(traceback.format_exception(error)).rstrip()
    return {key: mask(value) for key, value in fields.items()}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_fields(record))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        trace = fields.pop("traceback", "")
        head = [fields.pop(key) for key in ("time", "level", "logger", "message")]
        line = " ".join(["{} {:<7} {}: {}".format(*head), *map("=".join, fields.items())])
        # One record is one line, so that nothing quoted in it can pass for another.
        return "\\n".join(line.splitlines()) + (trace and f"\n{trace}")
