"""Generates what the planner knows of each vLLM release, from the source that was published for it.

The source is parsed and never run. Only names and facts about them are kept.
"""

Fact = tuple[str, ...]
"""A path in the table, such as ("choices", "--tool-call-parser", "hermes")."""
