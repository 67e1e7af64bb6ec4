CAUSE: str
