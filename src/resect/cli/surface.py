def surface() -> None:
    raise NotImplementedError
