"""Pictures: cameras, the rasteriser, GIFs, plots and the browser view. Nothing here knows about robots or engines."""
