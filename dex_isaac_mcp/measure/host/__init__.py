"""The measurements that need a second daemon or a worker."""
