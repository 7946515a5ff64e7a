"""Starting, following and evaluating training runs."""
