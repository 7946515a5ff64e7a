"""Pictures: cameras, the rasteriser, GIFs and the browser view. Nothing here knows of robots or engines."""
