def blend() -> None:
    raise NotImplementedError
