"""The one repeatable script that drives a host. It needs only the host's Python, 3.9 or newer."""

FAILED = "inferstack: failed"
"""Starts the line on standard error that says why."""

HostCheck = tuple[str, bool, str, str]
"""The subject, whether it is well, what was found, and the fix."""
