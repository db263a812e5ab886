"""KMS, for P-256 signing keys."""

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from ..errors import require

OPERATIONS = "GetPublicKey Sign"
ALGORITHM = "ECDSA_SHA_256"


def lookup(state, name):
    for arn, key in state.keys.items():
        if name in (arn, arn.rpartition("/")[2], key["_alias"], state.arn("kms", key["_alias"])):
            return key
    return None


def _usable(state, name):
    key = lookup(state, name)
    require(key, "NotFoundException", f"Key '{name}' does not exist")
    require(key["KeyState"] != "Disabled", "DisabledException", f"{key['KeyId']} is disabled.")
    require(key["KeyState"] == "Enabled", "KMSInvalidStateException", f"{name} is not enabled.")
    return key


def get_public_key(state, p):
    key = _usable(state, p["KeyId"])
    der = key["_private"].public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return key | {"PublicKey": der, "SigningAlgorithms": [ALGORITHM], "_private": None}


def sign(state, p):
    key, algorithm, digest = _usable(state, p["KeyId"]), p["SigningAlgorithm"], hashes.SHA256()
    suits = algorithm == ALGORITHM and key["KeyUsage"] == "SIGN_VERIFY"
    require(suits, "InvalidKeyUsageException", f"Algorithm {algorithm} does not suit this key.")
    if p.get("MessageType") == "DIGEST":
        text = f"Digest is invalid length for algorithm {algorithm}."
        require(len(p["Message"]) == 32, "ValidationException", text)
        digest = utils.Prehashed(digest)
    signature = key["_private"].sign(p["Message"], ec.ECDSA(digest, state.deterministic_signatures))
    return {"KeyId": key["KeyId"], "Signature": signature, "SigningAlgorithm": algorithm}
