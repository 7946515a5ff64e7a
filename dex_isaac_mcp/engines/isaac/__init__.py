"""The Isaac engine: one implementation, over a thin adapter for each of Isaac Lab 2.3 (Kit) and 3.0 (Newton).

Whatever can be said in plain USD is said there, in `staging`, where it can be tested without Kit.
"""
