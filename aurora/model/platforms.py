"""The names of the systems that native plugins are built for."""

import platform


def detected() -> str:
    """This machine's, such as Linux-x86_64."""
    return f"{platform.system()}-{platform.machine()}"
