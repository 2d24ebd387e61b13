"""What `inferstack init` writes.

The entries of `files/` are links to this repository's own Makefile, policies, workflows, examples and manual,
so the two cannot drift apart. A wheel holds their contents.
"""
