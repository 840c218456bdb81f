"""Signs a model as the model-signing package does, with the openssl command for the arithmetic.

usage: sign.py MODEL SIGNATURE KEY [OPTION...]
"""

import argparse
import base64
import hashlib
import json
import subprocess
from pathlib import Path

PAYLOAD_TYPE = "application/vnd.in-toto+json"


def openssl(*arguments, data=None):
    return subprocess.run(
        ["openssl", *arguments], input=data, check=True, stdout=subprocess.PIPE
    ).stdout


def encoded(data):
    return base64.b64encode(data).decode()


def statement(model, ignore=(), shard_size=0, algorithm="sha256"):
    files = sorted(path for path in model.rglob("*") if path.is_file()) or [model]
    pieces = []
    for path in files:
        name, data = path.relative_to(model), path.read_bytes()
        if any(name.is_relative_to(ignored) for ignored in ignore):
            continue
        if not shard_size:
            pieces.append((str(name), data))
        for start in range(0, len(data), shard_size) if shard_size else ():
            piece = data[start : start + shard_size]
            pieces.append((f"{name}:{start}:{start + len(piece)}", piece))
    digests = [hashlib.new(algorithm, data).digest() for _, data in pieces]
    how = {"method": "files", "hash_type": algorithm, "allow_symlinks": False}
    if ignore:
        how["ignore_paths"] = list(ignore)
    if shard_size:
        how |= {"method": "shards", "shard_size": float(shard_size)}
        algorithm += f"-sharded-{shard_size}"
    resources = [
        {"name": name, "algorithm": algorithm, "digest": digest.hex()}
        for (name, _), digest in zip(pieces, digests, strict=True)
    ]
    whole = hashlib.sha256(b"".join(digests)).hexdigest()
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": model.name, "digest": {"sha256": whole}}],
        "predicateType": "https://model_signing/signature/v1.0",
        "predicate": {"serialization": how, "resources": resources},
    }


def bundle(payload, key, hash_name="sha256", certificates=()):
    message = f"DSSEv1 {len(PAYLOAD_TYPE)} {PAYLOAD_TYPE} {len(payload)} ".encode() + payload
    signature = openssl("dgst", f"-{hash_name}", "-sign", key, data=message)
    if certificates:
        chain = [openssl("x509", "-in", path, "-outform", "DER") for path in certificates]
        listed = [{"rawBytes": encoded(certificate)} for certificate in chain]
        material = {"x509CertificateChain": {"certificates": listed}}
    else:
        hint = hashlib.sha256(openssl("pkey", "-in", key, "-pubout")).hexdigest()
        material = {"publicKey": {"hint": hint}}
    return {
        "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
        "verificationMaterial": material | {"tlogEntries": []},
        "dsseEnvelope": {
            "payload": encoded(payload),
            "payloadType": PAYLOAD_TYPE,
            "signatures": [{"sig": encoded(signature), "keyid": ""}],
        },
    }


def main():
    parser = argparse.ArgumentParser()
    for operand in ("model", "signature", "key"):
        parser.add_argument(operand, type=Path)
    parser.add_argument("--hash", default="sha256", help="the one that goes with the key")
    parser.add_argument("--algorithm", default="sha256", help="for the files")
    parser.add_argument("--shard-size", type=int, default=0)
    parser.add_argument("--ignore", nargs="*", default=[])
    parser.add_argument("--chain", nargs="*", default=[], help="certificates, the signer's first")
    parser.add_argument("--replace", nargs=2, default=["", ""], help="in the statement's text")
    options = parser.parse_args()
    options.signature.unlink(missing_ok=True)
    signed = statement(options.model, options.ignore, options.shard_size, options.algorithm)
    payload = json.dumps(signed).replace(*options.replace).encode()
    made = bundle(payload, options.key, options.hash, options.chain)
    options.signature.write_text(json.dumps(made))


if __name__ == "__main__":
    main()
