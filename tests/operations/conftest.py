import pytest


@pytest.fixture(autouse=True)
def prompt_timers(monkeypatch):
    """Timers that a test or a command writes behind the gateway's back are noticed at once."""
    monkeypatch.setattr("gateway.storage.timers._POLL_SECONDS", 0.1)
