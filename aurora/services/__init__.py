"""The broker, the proxy and the two stores, as cores that do no I/O."""
