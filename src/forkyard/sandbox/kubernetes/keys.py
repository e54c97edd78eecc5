"""What is derived for each pod from the one Secret that replicas share. A pod's name is never used twice.

The pod holds only its token's hash, and its variables encrypted.
"""

import base64
import hashlib
import hmac
import secrets

from forkyard.sandbox.kubernetes.api import Api

SECRET = "forkyard-sandbox-seed"


class Keys:
    def __init__(self, seed: bytes) -> None:
        self._seed = seed

    def token(self, pod: str) -> str:
        return hmac.digest(self._seed, f"token {pod}".encode(), "sha256").hex()

    def token_hash(self, pod: str) -> str:
        return hashlib.blake2b(self.token(pod).encode()).hexdigest()

    def mask(self, pod: str, data: bytes) -> bytes:
        """Hide one value from those who can read pods but not the Secret. Masking again restores it."""
        stream = hashlib.shake_256(hmac.digest(self._seed, f"mask {pod}".encode(), "sha256")).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))


async def load_keys(api: Api) -> Keys:
    secret = await api.ensure("secrets", {"metadata": {"name": SECRET}, "stringData": {"seed": secrets.token_hex(32)}})
    return Keys(base64.b64decode(secret["data"]["seed"]))
