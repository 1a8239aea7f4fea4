"""Files for a test to start from."""


def put(root, files):
    """Write text or bytes under `root`, by path."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
