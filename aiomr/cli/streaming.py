CONTEXT: dict[str, bool] = {}


def streaming() -> None:
    pass
