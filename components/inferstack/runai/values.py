"""The type of what Run:ai is sent, and of what it answers."""

from typing import Any

Json = dict[str, Any]
