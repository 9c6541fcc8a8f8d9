def stabilize() -> None:
    raise NotImplementedError
