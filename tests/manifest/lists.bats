#!/usr/bin/env bats
# One rule reads every checksum list: a line or record with one digest and one name is a claim.

load ../helpers

list_forms() {
    python3 "$BATS_TEST_DIRNAME/list_forms.py" "$1"
}

# Two files, and their digests in $one and $two.
make_files() {
    mkdir src
    echo one >src/one.dat
    echo two >src/two.dat
    one=$(sha256_of src/one.dat)
    two=$(sha256_of src/two.dat)
}

@test "lists in the forms that tools write and people type" {
    list_forms forms
}

@test "the same forms as the trusted manifest" {
    list_forms trusted
}

@test "lists under the names that people give them" {
    list_forms names
}

@test "sidecars in each form" {
    list_forms sidecars
}

@test "a list that is typed or in records guards a mount" {
    copy_example
    rm src/SHA256SUMS
    printf '%s\n' 'Release 1.2' "config.json: $(sha256_of src/config.json)" \
        'File: model.safetensors' "SHA-256: $(sha256_of src/model.safetensors)" >src/hashes.txt
    flip_byte src/config.json 0
    mount_fs src mnt
    assert_example_served mnt
    assert_state mnt model.safetensors verified
    assert_open_eio mnt/files/config.json
    assert_no_problems mnt
}

@test "a line that holds a digest and cannot be used is a problem, and claims nothing" {
    make_files
    for line in "$two" "${two:1}  two.dat" "two.dat: O${two:1}" "${two:0:12}  two.dat" \
        "BLAKE3 (two.dat) = $two" "two.dat blake3:$two" "SHA512/256 (two.dat) = $two" \
        "two.dat $two $one" "one.dat,two.dat,$two" "Fingerprint: $two" "SHA256 (two.d" \
        "SHA256 (two.dat) = ${two:0:32}"; do
        echo "$line"
        printf '%s\n' "$one  one.dat" "$line" >src/SHA256SUMS
        run -1 weightfs verify src
        assert_contains "$output" 'SHA256SUMS: line 2' '1 verified' '0 failed, 0 missing'
    done
}

@test "a title that names an unsupported algorithm keeps its digests from passing for SHA-256" {
    make_files
    printf '%s\n' 'BLAKE3 checksums' "$two  one.dat" >src/hashes.txt
    run ! weightfs verify src
    assert_contains "$output" hashes.txt
    assert_lacks "$output" mismatch
}

@test "a damaged digest in a record does not give its name to the next" {
    make_files
    printf '%s\n' "Hash: ${one:1}" 'Path: one.dat' "Hash: $two" 'Path: two.dat' >src/SHA256SUMS
    run -1 weightfs verify src
    assert_contains "$output" 'line 1' '1 verified' '0 failed'
}

@test "a missing file is named in full, in any form" {
    make_files
    for form in '%s  01 old two.dat' 'old two.dat: %s' 'File: old two.dat\nSHA256: %s'; do
        # shellcheck disable=SC2059 # the form is the format
        printf "%s\n$form\n" "$one  one.dat" "$two" >src/SHA256SUMS
        run -1 weightfs verify src
        assert_contains "$output" "$(grep -oE '(01 )?old two.dat' <<<"$form"): " '1 missing'
    done
}

@test "a name may be a digest, or look like a size or a label" {
    mkdir src
    for name in "$(printf %064d 7)" '1234' 'file' '01 intro.dat' 'a, b' '"quoted"'; do
        echo "$name" >"src/$name"
    done
    (cd src && sha256sum -- * >../sums && mv ../sums SHA256SUMS)
    run -0 weightfs verify src
    assert_contains "$output" '6 verified'
}

@test "text that is not surely a list, about files that are not here, claims nothing" {
    make_files
    echo "$one  one.dat" >src/SHA256SUMS
    echo "needs torch-2.0.whl, sha256=$two" >src/release-notes.txt
    printf '%s\n' "$one" "$two" >src/sample_hashes.txt
    echo '{"/a/b.dat": "0a1b2c"},' >src/hash_cache.txt
    run -0 weightfs verify src
    assert_lacks "$output" problem
}

@test "UTF-16 without a byte order mark is not guessed at, and the cause is named" {
    make_files
    echo "$one  one.dat" | iconv -t UTF-16LE >src/SHA256SUMS
    run ! weightfs verify src
    assert_contains "$output" SHA256SUMS 'without a byte order mark'
    echo "$one  one.dat" | iconv -t UTF-16 >src/SHA256SUMS
    weightfs verify src
}

@test "an md5sum is checked in FIPS mode, or the cause is named" {
    need_program cc
    ! sanitized || skip 'a sanitizer must be the first library to be loaded'
    make_files
    (cd src && md5sum one.dat >MD5SUMS)
    cc -shared -fPIC -o fips.so -x c - -ldl <<'END'
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
void *EVP_MD_fetch(void *library, const char *name, const char *wanted)
{
    void *(*fetch)(void *, const char *, const char *) = dlsym(RTLD_NEXT, "EVP_MD_fetch");
    int hidden = getenv("FIPS_ALONE") || !wanted || strcmp(wanted, "-fips") != 0;

    return hidden && strcmp(name, "MD5") == 0 ? NULL : fetch(library, name, wanted);
}
END
    LD_PRELOAD=$PWD/fips.so run -0 weightfs verify src
    assert_contains "$output" '1 verified'
}
