#!/usr/bin/env bats
# The command line: usage, each exit status, ls and cat.

load ../helpers

setup() {
    common_setup
    copy_example
}

COMMANDS=(mount ls cat extract verify seal stats diff)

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
ls src extra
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

@test "ls gives an aligned table of type, shape and size, with totals" {
    run -0 weightfs ls src
    grep -E 'embed\.weight +f32 +\[?16\W+4\]? +256 B' <<<"$output"
    grep -E 'layer\.0\.weight +f16 +\[?4\W+4\]? +32 B' <<<"$output"
    assert_contains "${lines[-1]}" '4 tensors' '432 B'
    assert_equal "$(grep ' B$' <<<"$output" | grep -v tensors | awk '{ print length }' | uniq | wc -l)" 1
}

@test "ls puts numbers in their natural order, and writes large sizes for people" {
    python3 - <<'END'
import json, struct
table, end = {}, 0
for name, size in [("h.10.w", 3 << 30), ("h.2.w", 5 << 20), ("h.1.w", 1)]:
    table[name] = {"dtype": "U8", "shape": [size], "data_offsets": [end, end + size]}
    end += size
header = json.dumps(table).encode()
with open("big.safetensors", "wb") as file:
    file.write(struct.pack("<Q", len(header)) + header)
    file.truncate(8 + len(header) + end)
END
    run -0 weightfs ls big.safetensors
    assert_equal "$(grep -o 'h\.[0-9]*\.w' <<<"$output" | xargs)" 'h.1.w h.2.w h.10.w'
    grep -E 'h\.10\.w.* 3\.[0-9]+ Gi?B' <<<"$output"
    grep -E 'h\.2\.w.* 5\.[0-9]+ Mi?B' <<<"$output"
}

@test "ls --json holds the records of index.json" {
    assert_equal "$(weightfs ls src --json | jq -c '.tensors | map(del(.checkpoint))')" \
        "$(weightfs cat src index.json | jq -c '.tensors | sort_by(.name)')"
    assert_contains "$(weightfs ls src --json)" head.weight
}

@test "ls names each checkpoint, and a bad file beside them" {
    mkdir -p many/first many/second
    cp src/model.safetensors many/first
    cp src/model.safetensors many/second
    head -c 20 src/model.safetensors >many/cut.safetensors
    run -0 weightfs ls many
    assert_contains "$output" first second cut.safetensors
    assert_equal "$(grep -c embed.weight <<<"$output")" 2
}

@test "ls honours select= and exclude=" {
    run -0 weightfs ls src -o select=layer.0.,exclude='*bias'
    assert_contains "$output" weight '1 tensor'
    assert_lacks "$output" layer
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

@test "output that cannot be written is an error" {
    for command in 'cat src params/layer.0.bias.f32' 'ls src' 'ls src --json'; do
        assert_fails_with 'No space left' bash -c "weightfs $command >/dev/full"
    done
}
