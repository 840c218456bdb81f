"""Models that the model-signing package has signed, and its own verdict on them."""

import datetime
import errno
import subprocess

import model_signing
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from safetensors.numpy import save_file

PEM = serialization.Encoding.PEM
WEIGHT = np.arange(50_000, dtype=np.float32)


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    (folder / "vae").mkdir(parents=True)
    save_file({"weight": WEIGHT}, folder / "model.safetensors")
    # The library orders "vae/x" before "vae.json", and their text does not.
    for name in ("config.json", "vae/x", "vae.json", "notes: mod\u00e8le.txt", ".gitattributes"):
        (folder / name).write_text("{}")
    (folder / "__init__.py").touch()
    return folder


def write_key(folder, curve):
    key = ec.generate_private_key(curve)
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (folder / "private.pem").write_bytes(key.private_bytes(PEM, *plain))
    public = key.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    (folder / "public.pem").write_bytes(public)
    return key


def sign(model, curve=ec.SECP256R1, hashing=None):
    """Returns the option that trusts the signer."""
    write_key(model.parent, curve())
    config = model_signing.signing.Config()
    config.use_elliptic_key_signer(private_key=model.parent / "private.pem")
    config.set_hashing_config(hashing or model_signing.hashing.Config())
    config.sign(model, model.parent / "model.sig")
    return f"key={model.parent / 'public.pem'},signature={model.parent / 'model.sig'}"


def library_accepts(model):
    config = model_signing.verifying.Config()
    config.use_elliptic_key_verifier(public_key=model.parent / "public.pem")
    try:
        config.verify(model, model.parent / "model.sig")
    except ValueError:
        return False
    return True


def verify(weightfs, model, option):
    return subprocess.run(
        [weightfs, "verify", model, "-o", option], stdout=subprocess.PIPE, text=True
    )


def assert_weight_served(point):
    np.testing.assert_array_equal(np.fromfile(point / "params/weight.f32", np.float32), WEIGHT)


@pytest.mark.parametrize("curve", [ec.SECP256R1, ec.SECP384R1, ec.SECP521R1])
def test_signed_model_is_served(weightfs, mount, model, curve):
    option = sign(model, curve)
    assert library_accepts(model)
    assert verify(weightfs, model, option).returncode == 0
    assert_weight_served(mount(model, option))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", lambda path: path.write_text("[]")),
        ("modeling_extra.py", lambda path: path.write_text("import os")),
        ("vae/x", lambda path: path.unlink()),
    ],
    ids=["changed", "added", "removed"],
)
def test_one_file_fails(weightfs, mount, model, name, change):
    option = sign(model)
    change(model / name)
    assert not library_accepts(model)
    done = verify(weightfs, model, option)
    assert (done.returncode, name in done.stdout) == (1, True)
    point = mount(model, option)
    assert_weight_served(point)
    with pytest.raises(OSError) as refusal:
        (point / "files" / name).read_bytes()
    assert refusal.value.errno == errno.EIO


@pytest.mark.parametrize("algorithm", ["sha256", "blake2"])
def test_signature_in_shards(weightfs, mount, model, algorithm):
    hashing = model_signing.hashing.Config()
    hashing.use_shard_serialization(hashing_algorithm=algorithm, shard_size=9000)
    option = sign(model, hashing=hashing)
    assert verify(weightfs, model, option).returncode == 0
    assert_weight_served(mount(model, option))
    with (model / "model.safetensors").open("r+b") as file:
        file.seek(100_000)
        file.write(b"!")
    assert verify(weightfs, model, option).returncode == 1


def test_model_of_one_file(mount, model):
    file = model / "model.safetensors"
    assert_weight_served(mount(file, sign(file)))


def certificate(name, key, issuer, issuer_key, extension):
    """One that expired long ago, which the library accepts."""
    names = [x509.Name.from_rfc4514_string(f"CN={text}") for text in (issuer, name)]
    dates = [datetime.datetime(year, 1, 1, tzinfo=datetime.UTC) for year in (2020, 2021)]
    builder = x509.CertificateBuilder(*names, key.public_key(), 1, *dates)
    return (
        builder.add_extension(extension, True).sign(issuer_key, hashes.SHA256()).public_bytes(PEM)
    )


def test_expired_certificate(weightfs, model, tmp_path):
    root_key, key = ec.generate_private_key(ec.SECP384R1()), write_key(tmp_path, ec.SECP256R1())
    root, leaf, signature = tmp_path / "root.pem", tmp_path / "leaf.pem", tmp_path / "model.sig"
    usage = x509.KeyUsage(True, *[False] * 8)
    root.write_bytes(
        certificate("Root", root_key, "Root", root_key, x509.BasicConstraints(True, 1))
    )
    leaf.write_bytes(certificate("Release", key, "Root", root_key, usage))
    model_signing.signing.Config().use_certificate_signer(
        private_key=tmp_path / "private.pem", signing_certificate=leaf, certificate_chain=[root]
    ).sign(model, signature)
    verifier = model_signing.verifying.Config().use_certificate_verifier(certificate_chain=[root])
    verifier.verify(model, signature)
    done = verify(weightfs, model, f"ca={root},signature={signature}")
    assert (done.returncode, "CN=Release" in done.stdout) == (0, True)
