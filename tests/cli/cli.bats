#!/usr/bin/env bats
# The command line: usage, each exit status, and cat.

load ../helpers

setup() {
    common_setup
    copy_example
}

COMMANDS=(mount ls show cat extract verify seal stats diff)

@test "--help lists every command, on standard output" {
    weightfs --help >help 2>errors
    assert_contains "$(<help)" "${COMMANDS[@]}"
    [ ! -s errors ]
    for command in "${COMMANDS[@]}"; do
        run -0 weightfs "$command" --help
        assert_contains "$output" "Usage: weightfs $command" -o Examples:
    done
}

@test "--version gives the version of configure.ac" {
    version=$(sed -n 's/^AC_INIT(\[weightfs\], \[\([^]]*\)\].*/\1/p' "$TOP_DIR/configure.ac")
    run -0 weightfs --version
    assert_contains "$output" "weightfs $version "
}

@test "wrong usage gives status 2 and nothing on standard output" {
    mkdir mnt
    while read -ra arguments; do
        status=0
        weightfs "${arguments[@]}" >out 2>errors || status=$?
        assert_equal "${arguments[*]}: $status" "${arguments[*]}: 2"
        [[ ! -s out && -s errors ]]
    done <<'END'

src
mount src
src mnt extra
ls
ls src glob extra
show src
diff src src --sort size
verify src --check
ls src --force
ls src -o
cat src
extract src
diff src
seal src --output
--nonsense
ls src -o verify=sometimes
ls src -o verify
ls src -o views=params:pictures
ls src -o pin=md5:00
ls src -o pin=sha256:abc
ls src -o map=no-colon
src mnt -o nonsense
src mnt -o rescan=0
src mnt -o allow_empty=yes
ls src -o cache_size=10X
ls src -o prefetch=-1M
ls src -o last=0
ls src -o decay=1.5
ls src -o dtype=f64
ls src -o names=keras
ls src -o rename=no-colon
ls src -o signature=model.sig
ls src -o key=a.pem,verify=off
ls src -o key=a.pem,manifest=SHA256SUMS
ls src -o manifest=SHA256SUMS,verify=stream
END
    assert_equal "$(own_mounts)" ''
}

@test "a mistyped option or command gets a suggestion" {
    mkdir mnt
    run -2 weightfs src mnt -o verfy=off
    assert_contains "$output" verfy 'did you mean' verify
    run -2 weightfs src mnt -o allow-other
    assert_contains "$output" 'did you mean' allow_other
    run -2 weightfs ls src --jsno
    assert_contains "$output" 'did you mean' --json
    run -2 weightfs verfy src
    assert_contains "$output" 'did you mean' verify
    run -2 weightfs list src
    assert_contains "$output" 'did you mean "ls"'
}

@test "a size is taken as people write it" {
    for size in 0 4096 512k 1.5G 10GB 10GiB 1t; do
        weightfs ls src -o "cache_size=$size,prefetch=$size"
    done
}

@test "a failed claim, a missing file, a wrong pin or a difference gives status 1" {
    run -1 weightfs ls src -o "pin=sha256:$(sha256_of /dev/null)"
    copy_example other
    flip_byte other/model.safetensors 750
    run -1 weightfs verify other
    run -1 weightfs diff src other -o verify=off
    rm src/config.json
    run -1 weightfs verify src
}

@test "a source that is missing, empty or of no use gives status 3" {
    mkdir empty notes mnt
    echo hello >notes/readme.txt
    for source in nowhere empty notes notes/readme.txt; do
        run -3 weightfs ls $source
        assert_contains "$output" 'weightfs: ' "${source##*/}"
        run -3 weightfs $source mnt
    done
}

@test "verify with no digest to check gives status 5, and suggests a seal" {
    rm src/SHA256SUMS
    run -5 weightfs verify src
    assert_contains "$output" seal
}

@test "a source named like a command is mounted with the word mount" {
    need_fuse
    mv src ls
    mkdir mnt
    weightfs mount ls mnt 3>&-
    assert_example_served mnt
}

@test "cat gives what the mount gives, for every file" {
    mount_fs src mnt
    while read -r path; do
        weightfs cat src "$path" | cmp - "mnt/$path"
    done < <(find mnt -type f ! -name status.json -printf '%P\n')
}

@test "cat joins several paths, in order" {
    weightfs cat src files/config.json ./files/SHA256SUMS /files/config.json >out
    cat src/config.json src/SHA256SUMS src/config.json | cmp - out
}

@test "cat of a directory or of nothing names the path" {
    assert_fails_with params/nothing weightfs cat src params/nothing
    assert_fails_with params/layer.0.bias.f32 weightfs cat src layer.0.bias
    assert_fails_with directory weightfs cat src params
    assert_fails_with ../src weightfs cat src files/../../src/config.json
}

@test "cat of a damaged file writes nothing and gives status 1" {
    flip_byte src/model.safetensors 750
    run -1 bash -c 'weightfs cat src params/layer.0.bias.f32 >out'
    assert_contains "$output" model.safetensors SHA256SUMS
    [ ! -s out ]
}

@test "output that cannot be written gives status 6" {
    for command in 'cat src params/layer.0.bias.f32' 'ls src' 'ls src --json' 'stats src' \
        'show src embed.weight' 'diff src src' 'verify src' --help; do
        run -6 bash -c "weightfs $command >/dev/full"
        assert_contains "$output" 'No space left'
    done
    touch taken
    run -6 weightfs extract src taken
    run -6 weightfs seal src --output nowhere/model.seal
}

@test "a glob or a select= that matches nothing gives status 2 and the nearest names" {
    mkdir mnt
    while read -ra arguments; do
        run -2 weightfs "${arguments[@]}"
        assert_contains "$output" 'no tensor matches' 'nearest names are "layer.0.'
    done <<'END'
ls src layers.0.*
stats src layers.0.*
diff src src layers.0.*
show src layers.0.bias[0]
extract src out npy/layers.0.*
ls src -o select=layers.0.
diff src src -o select=layers.0.
extract src out -o select=layers.0.
src mnt -o select=layers.0.
END
}

@test "OWNER/REPO that is no path is pointed to the Hub" {
    run -3 weightfs ls openai-community/gpt2
    assert_contains "$output" hf://openai-community/gpt2
    run -3 weightfs ls ./openai-community/gpt2
    assert_lacks "$output" hf://
}

@test "a command on one of our mounts sees each model once" {
    mount_fs src mnt
    for source in mnt mnt/checkpoints mnt/checkpoints/model mnt/safetensors; do
        run -0 --separate-stderr weightfs ls $source --json
        assert_equal "$(jq '.tensors | length' <<<"$output")" 4
    done
    run -0 weightfs verify mnt
    assert_contains "$output" '2 verified'
}
