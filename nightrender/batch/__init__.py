"""Many files at once: discovery, grouping, output paths, scheduling and reporting.

Nothing is imported here, so that `worker_pool` can start a process before NumPy has loaded.
"""
