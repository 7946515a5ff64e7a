"""The dashboard: one address at which a person watches a home, and steps in. It keeps no state of its own."""
