"""What a plug-in target imports. The worker offers the same names where bisect-model is not installed."""

from bisect_tool.targets.backends.base import *  # noqa: F403
