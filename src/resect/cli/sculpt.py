def sculpt() -> None:
    raise NotImplementedError
