"""The terms that Isaac Lab lacks, or has in another form."""
