"""The `label` command answers every row of a file on the workers."""


def label() -> None:
    raise NotImplementedError
