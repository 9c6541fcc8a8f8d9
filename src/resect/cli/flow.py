def flow() -> None:
    raise NotImplementedError
