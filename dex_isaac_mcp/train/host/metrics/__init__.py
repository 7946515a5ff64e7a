"""Scalars from TensorBoard event files and W&B runs.

The event reader is written by hand: TensorBoard's own cannot resume in a new process, is an order of magnitude
slower, and stops without a word at a damaged record.
"""
