"""Code that runs beside Isaac Lab's or mjlab's own scripts. It may need only numpy, Pillow and what they bring."""
