"""A private network: a namespace for each machine, cabled to bridges in one more namespace."""

import contextlib
import secrets
import subprocess


def _ip(words):
    # In a session of its own, so that a second Ctrl-C cannot stop the cleaning up.
    done = subprocess.run(["ip", *words.split()], capture_output=True, text=True, start_new_session=True)
    if done.returncode:
        raise OSError(f"ip {words}: {done.stderr.strip()}")


def obstacle():
    """Why no such network can be made here, or None."""
    try:
        with Network() as network:
            network.add("probe")
    except OSError as error:
        return f"network namespaces cannot be made here: {error}"
    return None


class Network(contextlib.ExitStack):
    """The host's own namespace gets no link, address or route."""

    def __init__(self):
        super().__init__()
        self._hub, self._hosts = f"aurora-{secrets.token_hex(4)}", 0

    def _make(self, namespace):
        self.callback(self._delete, namespace)
        _ip(f"netns add {namespace}")

    def _delete(self, namespace):
        with contextlib.suppress(OSError):
            _ip(f"netns delete {namespace}")

    def add(self, name):
        """A new machine's address, and the words that run a command on it."""
        if not self._hosts:
            self._make(self._hub)
            for bridge in ("mainland", "island"):
                _ip(f"-n {self._hub} link add {bridge} up type bridge")
        self._hosts += 1
        namespace, address = f"{self._hub}-{name}", f"10.74.70.{self._hosts}"
        self._make(namespace)
        _ip(f"-n {self._hub} link add name {name} up type veth peer name eth0 netns {namespace}")
        self.plug(name, "mainland")
        _ip(f"-n {namespace} address add {address}/24 dev eth0")
        for link in ("lo", "eth0"):
            _ip(f"-n {namespace} link set {link} up")
        return address, ["ip", "netns", "exec", namespace]

    def plug(self, name, bridge):
        """Into "mainland", "island" or None. The link stays up, so packets vanish without a word."""
        _ip(f"-n {self._hub} link set dev {name} {f'master {bridge}' if bridge else 'nomaster'}")
