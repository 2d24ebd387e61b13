"""What judges a whole stack, and so sits above the targets."""
