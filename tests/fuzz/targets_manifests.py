"""Fuzz targets for signatures and for checksum lists in any form."""

import json
import sys
from pathlib import Path

from targets import Target, encode, model, put

sys.path.append(str(Path(__file__).resolve().parents[1] / "manifest"))

import list_forms
import sign


def make_key(path):
    sign.openssl("ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", path)
    return path


def statements(folder):
    model(folder)
    put(folder, "docs/a: b.txt", "text")
    forms = [{}, {"ignore": ["docs"]}, {"shard_size": 100, "algorithm": "blake2b"}]
    found = [encode(sign.statement(folder, **form)) for form in forms]
    put(folder, "model.sig", b"")
    return found


def bundle_by_key(folder, weightfs):
    key, public = make_key(folder.parent / "key"), folder.parent / "public.pem"
    sign.openssl("pkey", "-in", key, "-pubout", "-out", public)
    seeds = [encode(sign.bundle(payload, key)) for payload in statements(folder)]
    return Target(["model.sig"], seeds, environment=(("FUZZ_KEY", str(public)),))


def bundle_by_certificate(folder, weightfs):
    """The signer is its own root, and is in the bundle twice, so that there is a chain."""
    key, root = make_key(folder.parent / "key"), folder.parent / "root.pem"
    usage = "keyUsage=digitalSignature,keyCertSign"
    sign.openssl("req", "-x509", "-key", key, "-subj", "/CN=a", "-addext", usage, "-out", root)
    bundles = [sign.bundle(text, key, certificates=[root, root]) for text in statements(folder)]
    return Target(["model.sig"], [*map(encode, bundles)], environment=(("FUZZ_CA", str(root)),))


def statement(folder, weightfs):
    """No change to a signed statement gets past its signature, so here none is asked for."""
    return Target(["model.sig"], statements(folder), "payload")


def typed_lists(folder, weightfs):
    """The list's name makes it a sidecar too."""
    model(folder)
    for name in (list_forms.SOUND, list_forms.DAMAGED):
        put(folder, name, name)
    put(folder, "model.checksums", b"")
    seeds = [list_forms.text_of(form) for form in list_forms.FORMS + list_forms.UNTRUSTED_FORMS]
    seeds += [seeds[0].upper(), seeds[0].replace(" sub", " up/sub").replace(" first", " up/first")]
    return Target(["model.checksums"], [*map(encode, seeds)])


def model_record(folder, weightfs):
    size, digest = model(folder)
    put(folder, "model.metadata.json", b"")
    offers = [{"name": "a.zip", "sizeKB": 1.5, "hashes": {"AutoV2": "0A", "SHA256": digest}}]
    record = {"file_path": "D:/old.safetensors", "size": size, "sha256": digest}
    members = [{"path": ".", "weight": 2, "valLoss": 0.5}, {"path": ".", "weight": "0.5"}]
    seeds = [
        record | {"civitai": {"files": offers}},
        {"method": "weighted", "checkpoints": members, "options": {"trim": [0.2]}},
        {"method": "ema", "decay": 0.9, "checkpoints": [".", "."]},
    ]
    return Target(["model.metadata.json"], [json.dumps(seed).encode() for seed in seeds])


TARGETS = {
    "bundle-key": bundle_by_key,
    "bundle-ca": bundle_by_certificate,
    "statement": statement,
    "typed-lists": typed_lists,
    "records": model_record,
}
