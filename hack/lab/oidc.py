"""A real OpenID Connect provider, and a stand-in for the person at its pages."""

import json
import os
import re
import time
import uuid
from pathlib import Path
from typing import Any

import httpx
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from .process import Process, free_port


class Provider(Process):
    """Has a new signing key each time it starts. Its ID tokens last for `seconds`."""

    def __init__(self, directory: Path, port: int | None = None, seconds: int = 3600) -> None:
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), uuid.uuid4().hex
        key = jwt.algorithms.RSAAlgorithm.to_jwk(self.key, as_dict=True)
        keys = [{**key, "kid": self.key_id, "alg": "RS256", "key_ops": None}]
        keys = [{name: value for name, value in it.items() if value} for it in keys]
        settings = directory / f"provider-{self.key_id}.json"
        settings.write_text(json.dumps({"port": self.port, "keys": keys, "seconds": seconds}))
        script = Path(__file__).parents[1] / "oidc/provider.mjs"
        super().__init__(
            ["node", script, os.environ["OIDC_MODULES"], settings], settings.with_suffix(".log")
        )
        self.wait_until(lambda: httpx.get(f"{self.url}/", trust_env=False))

    def token(self, user: str, key_id: str | None = None, **changes: Any) -> str:
        """One that it could have issued, for claims that it would not."""
        claims = {
            "iss": self.url,
            "aud": "sandgate",
            "sub": user,
            "exp": int(time.time()) + 3600,
            **changes,
        }
        kept = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(kept, self.key, "RS256", {"kid": key_id or self.key_id})


def sign_in(url: str, user: str, code: str = "") -> None:
    """Submits each page's form, until one has none."""
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        page = browser.get(url)
        for _ in range(8):
            form = re.search(r'<form[^>]*action="([^"]+)"', page.raise_for_status().text)
            if not form:
                return
            hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
            typed = {"login": user, "password": "any", "user_code": code}
            page = browser.post(page.url.join(form[1]), data=typed | hidden)
    raise RuntimeError(f"still at {page.url}")
