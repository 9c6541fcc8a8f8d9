def route() -> None:
    raise NotImplementedError
