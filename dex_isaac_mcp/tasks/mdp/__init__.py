"""The built-in terms, to use in any task. Where Isaac Lab has the same term, it has the same name."""
