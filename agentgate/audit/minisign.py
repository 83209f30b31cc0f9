"""Keys and signatures in minisign's file formats: Ed25519 over a BLAKE2b digest."""

import base64
import hashlib
import os
import struct
from collections.abc import Callable
from dataclasses import field

from nacl import exceptions, signing
from nacl.pwhash import scrypt

from agentgate.audit.chain import IntegrityError
from agentgate.errors import Place, UsageError
from agentgate.record import record

# Algorithms of the signature, the password and the checksum; salt and costs; then id, key and checksum.
_SECRET = struct.Struct("<2s2s2s32sQQ104s")
_PUBLIC = struct.Struct("<2s8s32s")
_SIGNATURE = struct.Struct("<2s8s64s")
_COSTS = (scrypt.OPSLIMIT_SENSITIVE, scrypt.MEMLIMIT_SENSITIVE)
_UNTRUSTED = b"untrusted comment: "
_TRUSTED = b"trusted comment: "
# Nothing signs this line, so only minisign's own wording is taken.
_USUAL_COMMENT = b"signature from minisign secret key"
_MAKE_ONE = "`agentgate keygen --out KEY` and `minisign -G` make keys."


@record
class PublicKey:
    id: bytes
    key: bytes

    @property
    def name(self) -> str:
        return _name(self.id)

    @classmethod
    def read(cls, text: str, place: Place) -> "PublicKey":
        data = _payload(text)
        if len(data) != _PUBLIC.size or not data.startswith(b"Ed"):
            what = "the secret key, not" if len(data) == _SECRET.size else "not"
            hint = f"The public key is the file that ends in .pub. {_MAKE_ONE}"
            raise UsageError(f"it is {what} a minisign public key", place=place, hint=hint)
        return cls(*_PUBLIC.unpack(data)[1:])

    def encode(self) -> bytes:
        return _block(f"minisign public key {self.name}".encode(), _PUBLIC.pack(b"Ed", self.id, self.key))

    def verify(self, message: bytes, signature: bytes, place: Place) -> None:
        """Raises `Damaged` unless every byte of the signature file is as this key's owner made it."""
        try:
            _, first, trusted, second = signature.splitlines()
            _, key_id, signed = _SIGNATURE.unpack(base64.b64decode(first))
            comment, sealed = trusted.removeprefix(_TRUSTED), base64.b64decode(second)
            if signature != _signature_file(key_id, signed, comment, sealed):
                raise ValueError
            if key_id != self.id:
                raise IntegrityError(
                    f"it is signed by the key {_name(key_id)}, not by {self.name}", place=place
                )
            signing.VerifyKey(self.key).verify(hashlib.blake2b(message).digest(), signed)
            signing.VerifyKey(self.key).verify(signed + comment, sealed)
        except (ValueError, struct.error):
            raise IntegrityError("its signature file was changed", place=place) from None
        except exceptions.BadSignatureError:
            raise IntegrityError("its manifest or its signature was changed", place=place) from None


@record
class SecretKey:
    id: bytes
    seed: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "SecretKey":
        return cls(os.urandom(8), os.urandom(32))

    @classmethod
    def read(cls, text: str, place: Place, password: Callable[[], str]) -> "SecretKey":
        """`password` is asked only for a key that has one."""
        data = _payload(text)
        if len(data) != _SECRET.size or data[:6] not in (b"EdScB2", b"Ed\0\0B2"):
            what = "the public key, not" if len(data) == _PUBLIC.size else "not"
            raise UsageError(f"it is {what} a minisign secret key", place=place, hint=_MAKE_ONE)
        _, cipher, _, salt, work, memory, body = _SECRET.unpack(data)
        if protected := cipher == b"Sc":
            if work > _COSTS[0] or memory > _COSTS[1]:
                raise UsageError("its password takes more work to check than minisign ever asks", place=place)
            body = _crossed(body, password(), salt, work, memory)
        key = cls(body[:8], body[8:40])
        # minisign leaves the checksum of a key without a password empty.
        if body not in (key._body(), key._body()[:-32] + bytes(32)):
            raise UsageError("the password is wrong" if protected else "the key is damaged", place=place)
        return key

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.id, bytes(signing.SigningKey(self.seed).verify_key))

    def encode(self, password: str = "") -> bytes:
        if not password:
            plain = _SECRET.pack(b"Ed", b"", b"B2", b"", 0, 0, self._body())
            return _block(b"minisign secret key without a password", plain)
        salt = os.urandom(32)
        body = _crossed(self._body(), password, salt, *_COSTS)
        return _block(
            b"minisign encrypted secret key", _SECRET.pack(b"Ed", b"Sc", b"B2", salt, *_COSTS, body)
        )

    def sign(self, message: bytes, comment: str) -> bytes:
        signer, trusted = signing.SigningKey(self.seed), comment.encode()
        signed = signer.sign(hashlib.blake2b(message).digest()).signature
        return _signature_file(self.id, signed, trusted, signer.sign(signed + trusted).signature)

    def _body(self) -> bytes:
        keys = self.id + self.seed + self.public.key
        return keys + hashlib.blake2b(b"Ed" + keys, digest_size=32).digest()


def _key_line(text: str) -> str:
    """The base64 of a key file, which may be all that was pasted."""
    return (text.split() or [""])[-1]


def _payload(text: str) -> bytes:
    try:
        return base64.b64decode(_key_line(text), validate=True)
    except ValueError:
        return b""


def _name(key_id: bytes) -> str:
    return key_id[::-1].hex().upper()


def _block(comment: bytes, payload: bytes) -> bytes:
    return _UNTRUSTED + comment + b"\n" + base64.b64encode(payload) + b"\n"


def _signature_file(key_id: bytes, signed: bytes, comment: bytes, sealed: bytes) -> bytes:
    first = _block(_USUAL_COMMENT, _SIGNATURE.pack(b"ED", key_id, signed))
    return first + _TRUSTED + comment + b"\n" + base64.b64encode(sealed) + b"\n"


def _crossed(body: bytes, password: str, salt: bytes, work: int, memory: int) -> bytes:
    try:
        stream = scrypt.kdf(len(body), os.fsencode(password), salt, work, memory)
    except exceptions.CryptoError:
        raise UsageError("a key with a password needs 1 GB of free memory") from None
    return bytes(ours ^ theirs for ours, theirs in zip(body, stream, strict=True))
