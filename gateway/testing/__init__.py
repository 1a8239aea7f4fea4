"""The contract suite for channels, and a stand-in for the gateway. Needs `threadgate[testing]`.

Write a `Driver` for the platform, and name it in a subclass of `ChannelContract`.
"""

import pytest

pytest.register_assert_rewrite("gateway.testing.contract", "gateway.testing.steps")

from gateway.testing.contract import ChannelContract  # noqa: E402
from gateway.testing.driver import Driver, Shown  # noqa: E402
from gateway.testing.host import RecordingHost, listening  # noqa: E402

__all__ = ["ChannelContract", "Driver", "RecordingHost", "Shown", "listening"]
