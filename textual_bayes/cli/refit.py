"""The `refit` command fits a job again."""


def refit() -> None:
    raise NotImplementedError
