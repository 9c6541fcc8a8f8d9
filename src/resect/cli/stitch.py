def stitch() -> None:
    raise NotImplementedError
