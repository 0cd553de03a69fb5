"""A standing grid as a web page."""

import importlib.util

NEEDS = {
    "starlette": "starlette",
    "uvicorn": "uvicorn",
    "python_multipart": "python-multipart",
    "prometheus_client": "prometheus-client",
}


def what_it_lacks() -> str | None:
    if lacking := [package for module, package in NEEDS.items() if importlib.util.find_spec(module) is None]:
        return f"the dashboard needs Aurora's extra `dashboard`: pip install {' '.join(lacking)}"
    return None
