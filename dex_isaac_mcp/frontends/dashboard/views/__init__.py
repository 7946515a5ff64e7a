"""The 3D views. Each browser gets its own viser server, which it reaches through the dashboard's port."""
