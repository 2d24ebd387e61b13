"""How fast a layout serves a load, and which layout serves it most cheaply."""
