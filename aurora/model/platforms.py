"""The names of the systems that native plugins are built for."""

import platform

KNOWN = (
    *(f"Linux-{each}" for each in ("x86_64", "i686", "aarch64", "armv7l", "ppc64le", "riscv64", "s390x")),
    *("Darwin-arm64", "Darwin-x86_64", "Windows-AMD64", "Windows-ARM64", "Windows-x86", "FreeBSD-amd64"),
)


def detected() -> str:
    """This machine's, such as Linux-x86_64."""
    return f"{platform.system()}-{platform.machine()}"
