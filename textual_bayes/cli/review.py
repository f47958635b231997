"""These commands list what there is to review."""


def predictions() -> None:
    raise NotImplementedError


def rows() -> None:
    raise NotImplementedError
