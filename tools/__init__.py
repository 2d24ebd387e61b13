"""Programs that work on this repository. They are not installed with the package."""
