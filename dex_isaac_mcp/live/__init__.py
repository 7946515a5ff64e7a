"""What runs inside a training process so that it can be watched and steered. It needs only numpy and Pillow."""
