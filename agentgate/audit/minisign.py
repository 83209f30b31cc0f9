"""Signing keys and signatures for bundles, in the file formats of minisign.

A signature is Ed25519 over the BLAKE2b digest of the message. See https://jedisct1.github.io/minisign/.
"""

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

# The algorithms of the signature, the password and the checksum; scrypt's salt and its two cost limits;
# then the key's id, the key pair and the checksum, which a password encrypts together.
_SECRET_KEY_LAYOUT = struct.Struct("<2s2s2s32sQQ104s")
# The algorithm, the key's id, and the key or the signature.
_PUBLIC_KEY_LAYOUT = struct.Struct("<2s8s32s")
_SIGNATURE_LAYOUT = struct.Struct("<2s8s64s")

_SCRYPT_LIMITS = (scrypt.OPSLIMIT_SENSITIVE, scrypt.MEMLIMIT_SENSITIVE)
_UNTRUSTED_PREFIX = b"untrusted comment: "
_TRUSTED_PREFIX = b"trusted comment: "
# No signature covers the untrusted comment, so only minisign's own wording is accepted.
_SIGNATURE_COMMENT = b"signature from minisign secret key"
_KEYGEN_HINT = "`agentgate keygen --out KEY` and `minisign -G` make keys."


@record
class PublicKey:
    """The key that verifies a signature."""

    id: bytes
    key: bytes

    @property
    def name(self) -> str:
        """The key's id, as minisign shows it."""
        return _format_key_id(self.id)

    @classmethod
    def read(cls, text: str, place: Place) -> "PublicKey":
        """Parse the text of a public key file. Raises `UsageError`."""
        data = _decode_key_file(text)
        hint = f"The public key is the file that ends in .pub. {_KEYGEN_HINT}"
        if len(data) == _SECRET_KEY_LAYOUT.size:
            raise UsageError("it is the secret key, not a minisign public key", place=place, hint=hint)
        if len(data) != _PUBLIC_KEY_LAYOUT.size or not data.startswith(b"Ed"):
            raise UsageError("it is not a minisign public key", place=place, hint=hint)
        _, key_id, key = _PUBLIC_KEY_LAYOUT.unpack(data)
        return cls(key_id, key)

    def encode(self) -> bytes:
        """Return the content of a public key file."""
        payload = _PUBLIC_KEY_LAYOUT.pack(b"Ed", self.id, self.key)
        return _format_block(f"minisign public key {self.name}".encode(), payload)

    def verify(self, message: bytes, signature_file: bytes, place: Place) -> None:
        """Raise `IntegrityError` unless this key's owner made exactly this signature file for the message."""
        try:
            _, signature_line, comment_line, comment_signature_line = signature_file.splitlines()
            _, key_id, signature = _SIGNATURE_LAYOUT.unpack(base64.b64decode(signature_line))
            comment = comment_line.removeprefix(_TRUSTED_PREFIX)
            comment_signature = base64.b64decode(comment_signature_line)
            # Formatting the parts again reveals a change to any byte that the signatures do not cover.
            if signature_file != _format_signature_file(key_id, signature, comment, comment_signature):
                raise ValueError
            if key_id != self.id:
                problem = f"it is signed by the key {_format_key_id(key_id)}, not by {self.name}"
                raise IntegrityError(problem, place=place)
            verifier = signing.VerifyKey(self.key)
            verifier.verify(hashlib.blake2b(message).digest(), signature)
            verifier.verify(signature + comment, comment_signature)
        except (ValueError, struct.error):
            raise IntegrityError("its signature file was changed", place=place) from None
        except exceptions.BadSignatureError:
            raise IntegrityError("its manifest or its signature was changed", place=place) from None


@record
class SecretKey:
    """The key that makes a signature."""

    id: bytes
    seed: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> "SecretKey":
        return cls(os.urandom(8), os.urandom(32))

    @classmethod
    def read(cls, text: str, place: Place, get_password: Callable[[], str]) -> "SecretKey":
        """Parse the text of a secret key file. Raises `UsageError`.

        `get_password` is called only if the key is encrypted.
        """
        data = _decode_key_file(text)
        if len(data) == _PUBLIC_KEY_LAYOUT.size:
            message = "it is the public key, not a minisign secret key"
            raise UsageError(message, place=place, hint=_KEYGEN_HINT)
        if len(data) != _SECRET_KEY_LAYOUT.size or data[:6] not in (b"EdScB2", b"Ed\0\0B2"):
            raise UsageError("it is not a minisign secret key", place=place, hint=_KEYGEN_HINT)
        _, password_algorithm, _, salt, operations, memory, key_material = _SECRET_KEY_LAYOUT.unpack(data)
        is_encrypted = password_algorithm == b"Sc"
        if is_encrypted:
            max_operations, max_memory = _SCRYPT_LIMITS
            if operations > max_operations or memory > max_memory:
                raise UsageError("its password takes more work to check than minisign ever asks", place=place)
            key_material = _xor_with_password(key_material, get_password(), salt, operations, memory)
        key = cls(id=key_material[:8], seed=key_material[8:40])
        expected = key._build_key_material()
        # minisign leaves the checksum of a key without a password empty.
        if key_material not in (expected, expected[:-32] + bytes(32)):
            raise UsageError("the password is wrong" if is_encrypted else "the key is damaged", place=place)
        return key

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.id, bytes(signing.SigningKey(self.seed).verify_key))

    def encode(self, password: str = "") -> bytes:
        """Return the content of a secret key file, encrypted if a password is given."""
        key_material = self._build_key_material()
        if not password:
            payload = _SECRET_KEY_LAYOUT.pack(b"Ed", b"", b"B2", b"", 0, 0, key_material)
            return _format_block(b"minisign secret key without a password", payload)
        salt = os.urandom(32)
        encrypted = _xor_with_password(key_material, password, salt, *_SCRYPT_LIMITS)
        payload = _SECRET_KEY_LAYOUT.pack(b"Ed", b"Sc", b"B2", salt, *_SCRYPT_LIMITS, encrypted)
        return _format_block(b"minisign encrypted secret key", payload)

    def sign(self, message: bytes, comment: str) -> bytes:
        """Return the content of a signature file, with `comment` as its signed "trusted comment"."""
        signer = signing.SigningKey(self.seed)
        signature = signer.sign(hashlib.blake2b(message).digest()).signature
        comment_signature = signer.sign(signature + comment.encode()).signature
        return _format_signature_file(self.id, signature, comment.encode(), comment_signature)

    def _build_key_material(self) -> bytes:
        """Return the id and the key pair, followed by their checksum."""
        keys = self.id + self.seed + self.public.key
        return keys + hashlib.blake2b(b"Ed" + keys, digest_size=32).digest()


def _decode_key_file(text: str) -> bytes:
    """Decode the base64 that ends a key file, which may be all that was pasted. It is empty if invalid."""
    words = text.split()
    if not words:
        return b""
    try:
        return base64.b64decode(words[-1], validate=True)
    except ValueError:
        return b""


def _format_key_id(key_id: bytes) -> str:
    return key_id[::-1].hex().upper()


def _format_block(comment: bytes, payload: bytes) -> bytes:
    return _UNTRUSTED_PREFIX + comment + b"\n" + base64.b64encode(payload) + b"\n"


def _format_signature_file(
    key_id: bytes, signature: bytes, comment: bytes, comment_signature: bytes
) -> bytes:
    block = _format_block(_SIGNATURE_COMMENT, _SIGNATURE_LAYOUT.pack(b"ED", key_id, signature))
    return block + _TRUSTED_PREFIX + comment + b"\n" + base64.b64encode(comment_signature) + b"\n"


def _xor_with_password(data: bytes, password: str, salt: bytes, operations: int, memory: int) -> bytes:
    """Encrypt or decrypt data, by XOR with a key stream that scrypt derives from the password."""
    try:
        key_stream = scrypt.kdf(len(data), os.fsencode(password), salt, operations, memory)
    except exceptions.CryptoError:
        raise UsageError("a key with a password needs 1 GB of free memory") from None
    return bytes(data_byte ^ key_byte for data_byte, key_byte in zip(data, key_stream, strict=True))
