"""The files that packages are made from. They are written for Isaac Lab 3.0, and are never imported from here."""
