"""Makes the pod network do at once what a real one does now and then."""

import ipaddress
import json

from ..process import eventually
from . import layout
from .commands import run


def reuse_next(address: str) -> None:
    """Has the next pod get this address, once its last holder has given it back."""
    eventually(lambda: not (layout.LEASES / address).exists())
    (layout.LEASES / "last_reserved_ip.0").write_text(str(ipaddress.ip_address(address) - 1))


def unplug(address: str) -> None:
    """Cuts a pod off as if its node were lost. Nobody is told that its connections have ended."""
    [route] = json.loads(run("ip", "-json", "route", "show", address))
    run("ip", "link", "set", route["dev"], "down")
