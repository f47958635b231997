"""Celery workers. A task claims one unit of a job, works on it for a short slice, and queues the next."""
