"""The trainers that `profile` names: one class each, how one is chosen, and where its job runs."""
