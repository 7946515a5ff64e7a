"""The process that runs a search. Only it, and not the host, imports Optuna."""
