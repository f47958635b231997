"""What the API and the workers both do with a job: build its parts, count their calls, and predict."""
