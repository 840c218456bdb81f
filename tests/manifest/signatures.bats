#!/usr/bin/env bats
# key=, ca= and signature=. tests/interop/test_signatures.py has the signer's own library.

load ../helpers

setup() {
    common_setup
    need_program openssl
    copy_example
    rm src/SHA256SUMS
    make_key signer
}

# make_key NAME [CURVE]: NAME.key and NAME.pub.
make_key() {
    openssl ecparam -genkey -noout -name "${2:-prime256v1}" -out "$1.key"
    openssl ec -in "$1.key" -pubout -out "$1.pub" 2>/dev/null
}

# certify NAME ISSUER EXTENSION...: NAME.crt for NAME.key, which is made if need be.
certify() {
    local issuer=(-CA "$2.crt" -CAkey "$2.key" -set_serial 1)
    [ -e "$1.key" ] || make_key "$1"
    [ "$1" != "$2" ] || issuer=(-signkey "$1.key")
    printf '%s\n' "${@:3}" >extensions
    openssl req -new -key "$1.key" -subj "/O=Example/CN=${1##*/}" |
        openssl x509 -req "${issuer[@]}" -days 1 -extfile extensions -out "$1.crt" 2>/dev/null
}

make_authority() {
    certify root root basicConstraints=CA:true
    certify middle root basicConstraints=CA:true
    certify signer middle keyUsage=digitalSignature
}

sign() {
    python3 "$BATS_TEST_DIRNAME/sign.py" src src/model.sig signer.key "$@"
}

# assert_rejected OPTIONS TEXT...
assert_rejected() {
    run -1 weightfs cat src files/config.json -o "$1"
    assert_contains "$output" model.sig "${@:2}"
    assert_lacks "$output" "$(<src/config.json)"
}

@test "a signed model is served, and verify says whose key it was" {
    sign
    mount_fs src mnt -o key=signer.pub
    assert_example_served mnt
    assert_state mnt model.safetensors verified
    assert_no_problems mnt
    run -0 weightfs verify src -o key=signer.pub
    assert_contains "$output" 'igned by' "$(sha256_of signer.pub)"
    run -0 weightfs verify src
    assert_lacks "$output" 'igned by'
}

@test "each curve has its own hash, and files may have BLAKE2 digests" {
    for pair in secp384r1:sha384 secp521r1:sha512; do
        make_key signer "${pair%:*}"
        sign --hash "${pair#*:}" --algorithm blake2b
        weightfs verify src -o key=signer.pub
    done
    sign --hash sha256
    assert_rejected key=signer.pub 'not valid'
}

@test "a file that is changed, added or removed fails alone, whatever else vouches for it" {
    echo notes >src/notes.txt
    sign
    flip_byte src/config.json 0
    rm src/notes.txt
    echo 'import os' >src/modeling_extra.py
    (cd src && sha256sum config.json modeling_extra.py >SHA256SUMS)
    mount_fs src mnt -o key=signer.pub
    assert_example_served mnt
    for name in config.json notes.txt modeling_extra.py; do
        assert_open_eio "mnt/files/$name"
    done
    assert_state mnt notes.txt missing
}

@test "verify is strict, but for the signature and git's own files" {
    sign
    mkdir src/.git
    touch src/.gitattributes src/.git/HEAD
    weightfs verify src -o key=signer.pub
    touch src/extra.py
    run -1 weightfs verify src -o key=signer.pub
    assert_contains "$output" extra.py
}

@test "a signature that is absent, changed, another's or no signature ends the command" {
    assert_rejected key=signer.pub
    sign
    cp src/model.sig sound
    make_key other
    assert_rejected key=other.pub 'another key' "$(sha256_of signer.pub)"
    run -1 weightfs src . -o key=other.pub
    while IFS='#' read -r cause change; do
        jq "$change" sound >src/model.sig
        assert_rejected key=signer.pub "$cause"
    done <<'END'
not valid#.dsseEnvelope.payload |= (@base64d | sub("config"; "gifnoc") | @base64)
not valid#.dsseEnvelope.payload |= (@base64d + " " | @base64)
not valid#.dsseEnvelope.signatures[0].sig = "AAAA"
absent#.dsseEnvelope.signatures = []
payloadType#.dsseEnvelope.payloadType = "text/plain"
not a model signature#{files: [{path: "config.json", size: 1, sha256: ("a" * 64)}]}
model-signing 0.2#.dsseEnvelope.payload = ("https://model_signing/Digests/v0.1" | @base64)
END
    (cd src && sha256sum config.json >model.sig)
    assert_rejected key=signer.pub 'not a model signature'
}

@test "a statement of another kind is refused, though it is signed" {
    sign --replace signature/v1.0 signature/v1.7
    assert_rejected key=signer.pub 'not a statement'
    sign --replace '{"sha256": "' '{"sha256": "", "other": "'
    assert_rejected key=signer.pub subject
    sign --replace '"algorithm": "sha256"' '"algorithm": "blake3"'
    assert_rejected key=signer.pub blake3 'not supported'
}

@test "what the signer ignored is served unhashed, by whole components, and steers nothing" {
    mkdir src/runs src/runs2 src/docs
    sign --ignore runs average.json
    mkdir src/docs/runs
    echo log | tee src/runs/a src/runs2/a src/docs/runs/a
    (cd src/runs && sha256sum a >SHA256SUMS)
    echo '{"method": "simple", "checkpoints": ["."]}' >src/average.json
    cp "$FIXTURES/safetensors/model.safetensors" src/runs
    mount_fs src mnt -o key=signer.pub
    assert_equal "$(<mnt/files/runs/a)" log
    assert_state mnt runs/a unhashed
    assert_open_eio mnt/files/runs2/a
    assert_open_eio mnt/files/docs/runs/a
    assert_example_served mnt
    [ ! -e mnt/average ]
    assert_state mnt runs/model.safetensors unhashed
    rm -r src/runs2 src/docs
    weightfs verify src -o key=signer.pub
}

@test "a signature in shards covers each byte and the length, and cannot list an empty file" {
    touch src/__init__.py
    sign --shard-size 64
    weightfs verify src -o key=signer.pub
    mount_fs src mnt -o key=signer.pub
    assert_example_served mnt
    cmp /dev/null mnt/files/__init__.py
    unmount_fs mnt
    echo >>src/config.json
    echo 'import os' >src/__init__.py
    flip_byte src/model.safetensors 750
    for name in config.json __init__.py model.safetensors; do
        run -1 weightfs cat src "files/$name" -o key=signer.pub
    done
    sign --shard-size 64 --replace :64:128 :65:128
    assert_rejected key=signer.pub gap
}

@test "signature= may lie anywhere, and a model may be one file under another name" {
    sign
    mv src/model.sig release.sig
    weightfs verify src -o key=signer.pub,signature=release.sig
    python3 "$BATS_TEST_DIRNAME/sign.py" src/model.safetensors one.sig signer.key
    mv src/model.safetensors src/renamed.safetensors
    mount_fs src/renamed.safetensors mnt -o key=signer.pub,signature=one.sig
    assert_example_served mnt
}

@test "a certificate leads through the bundle's own to a root, and verify names its subject" {
    make_authority
    certify unrelated unrelated basicConstraints=CA:true
    cat unrelated.crt root.crt >roots.pem
    sign --chain signer.crt middle.crt
    mount_fs src mnt -o ca=roots.pem
    assert_example_served mnt
    run -0 weightfs verify src -o ca=roots.pem
    assert_contains "$output" 'CN=signer,O=Example' CN=root
    assert_rejected ca=middle.crt 'self-signed root'
    assert_rejected key=root.pub "as ca="
    SSL_CERT_FILE=$PWD/root.crt assert_rejected ca=unrelated.crt 'self-signed root'
    sign
    assert_rejected ca=root.crt 'key='
}

@test "a bundle's own root, another's certificate and a leaf as an issuer prove nothing" {
    make_authority
    mkdir false
    certify false/root false/root basicConstraints=CA:true
    certify thief signer keyUsage=digitalSignature
    cp signer.crt true.crt
    certify signer false/root keyUsage=digitalSignature
    sign --chain signer.crt false/root.crt
    assert_rejected ca=root.crt 'self-signed root'
    cp thief.key signer.key
    sign --chain true.crt middle.crt
    assert_rejected ca=root.crt 'not valid'
    sign --chain thief.crt true.crt middle.crt
    assert_rejected ca=root.crt 'self-signed root'
}

@test "a certificate must say that it is for signing" {
    make_authority
    for extension in basicConstraints=CA:false keyUsage=keyAgreement extendedKeyUsage=serverAuth; do
        certify signer root "$extension"
        sign --chain signer.crt
        assert_rejected ca=root.crt 'not one for signing'
    done
    certify signer root extendedKeyUsage=codeSigning
    sign --chain signer.crt
    weightfs verify src -o ca=root.crt
}

@test "a keyless bundle is refused, even in disguise, and a pin is the way round" {
    make_authority
    sign --chain signer.crt middle.crt
    edit_json src/model.sig '.verificationMaterial |= {certificate: .x509CertificateChain.certificates[0]}'
    assert_rejected ca=root.crt keyless pin=
    assert_rejected key=signer.pub keyless
    weightfs verify src -o "pin=sha256:$(sha256_of src/model.sig)"
    certify signer root keyUsage=digitalSignature 1.3.6.1.4.1.57264.1.8=ASN1:UTF8String:issuer
    sign --chain signer.crt
    assert_rejected ca=root.crt keyless
}

@test "a key may be saved in any way, and a file that is no key is named with the cause" {
    sign
    weightfs verify src -o key=<(sed 's/$/\r/' signer.pub | iconv -t UTF-16)
    make_key koblitz secp256k1
    openssl genpkey -algorithm ed25519 | openssl pkey -pubout >edwards.pub
    certify root root basicConstraints=CA:true
    while read -r option cause; do
        run ! weightfs verify src -o "$option"
        assert_contains "$output" "$option: " "$cause"
    done <<'END'
key=absent No such file
key=signer.key private key
key=root.crt give it as ca=
key=koblitz.pub P-256
key=edwards.pub P-256
key=src/config.json no PUBLIC KEY
ca=signer.pub give it as key=
END
}

# make_sharded SIZE: ten tensors of 600,000 bytes, signed in shards of that size.
make_sharded() {
    python3 - <<'END'
import json, os, struct
size = 600_000
entries = {f"t{n}": {"dtype": "U8", "shape": [size], "data_offsets": [n * size, (n + 1) * size]}
           for n in range(10)}
header = json.dumps(entries).encode()
with open("src/model.safetensors", "wb") as file:
    file.write(struct.pack("<Q", len(header)) + header)
    for name in entries:
        file.write(data := os.urandom(size))
        open(name, "wb").write(data)
END
    sign --shard-size "$1"
}

@test "under a signature in shards, an open checks only the shards that it covers" {
    for size in 1100000 1048576 1999990; do
        make_sharded "$size"
        mount_fs src mnt -o key=signer.pub
        cmp t9 mnt/params/t9.u8
        assert_state mnt model.safetensors pending
        (($(file_field mnt model.safetensors checked_bytes) < 4100000))
        for n in 3 7 1 5 0 8 2 6 4; do
            cmp "t$n" "mnt/params/t$n.u8"
        done
        assert_state mnt model.safetensors verified
        unmount_fs mnt
        mount_fs src mnt -o key=signer.pub
        cmp {src,mnt/files}/model.safetensors
        assert_equal "$(file_field mnt model.safetensors method)" receipt
        unmount_fs mnt
    done
}

@test "a damaged shard fails only the tensors in it, and one that changes later is not served" {
    make_sharded 1100000
    flip_byte src/model.safetensors 3299999
    mount_fs src mnt -o key=signer.pub,rescan=off
    assert_open_eio mnt/params/t4.u8
    assert_open_eio mnt/params/t5.u8
    assert_state mnt model.safetensors failed '2,200,000 to 3,300,000'
    cmp t6 mnt/params/t6.u8
    assert_open_eio mnt/files/model.safetensors
    # Byte 1,100,000 starts a shard, within a block.
    exec 5<mnt/params/t1.u8
    flip_byte src/model.safetensors 1100000
    assert_fails_with 'Input/output error' cat <&5
    exec 5<&-
}

@test "a seal's pin beside key= is told what a pin means there" {
    pin=$(weightfs seal src)
    sign
    run -1 weightfs verify src -o "key=signer.pub,$pin"
    assert_contains "$output" "pin= is the signature's own digest"
}
