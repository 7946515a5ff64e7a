"""What runs in the Python of Isaac Lab or mjlab, beside their own scripts. It may import only numpy and Pillow."""
