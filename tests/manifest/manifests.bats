#!/usr/bin/env bats
# Release manifests, which list checkpoints, and file manifests, which list anything.
# shellcheck disable=SC2016 # quoted names are jq's variables

load ../helpers

# entry PATH: what a manifest says about src/PATH.
entry() {
    jq -n --arg path "$1" --argjson bytes "$(stat -Lc %s "src/$1")" \
        --arg sha256 "$(openssl dgst -sha256 -r "src/$1" | cut -c-64)" '$ARGS.named'
}

# add_checkpoint NAME: src/checkpoints/NAME, with weights, a configuration and an asset.
add_checkpoint() {
    mkdir -p "src/checkpoints/$1/assets"
    cp "$TOP_DIR/contrib/example/model.safetensors" "src/checkpoints/$1/model.safetensors"
    chmod u+w "src/checkpoints/$1/model.safetensors"
    echo "name: $1" >"src/checkpoints/$1/config.yaml"
    echo "the mean of $1" >"src/checkpoints/$1/assets/Mean.txt"
}

write_release() {
    local folder
    for folder in src/checkpoints/*; do
        folder=${folder#src/}
        {
            entry "$folder/$(cd "src/$folder" && echo model.*)"
            entry "$folder/config.yaml"
            entry "$folder/assets/Mean.txt"
        } | jq -s '{checkpoint: .[0], configuration: .[1], assets: .[2:], global_step: 10}'
    done | jq -s '{format_version: 1, release: "example", checkpoints: .,
        total_checkpoint_bytes: map(.checkpoint.bytes) | add, complete: true}' >src/manifest.json
}

make_release() {
    add_checkpoint vae
    add_checkpoint ldf
    write_release
}

# write_file_manifest PATH...
write_file_manifest() {
    local path
    for path; do
        entry "$path"
    done | jq -s '{build_type: "Release", files: .}' >src/build.json
}

@test "a release shows each checkpoint with its own files, verified when they are opened" {
    make_release
    mount_fs src mnt
    assert_equal "$(cd mnt && echo *)" 'checkpoints files latest status.json'
    assert_equal "$(cd mnt/checkpoints && echo *)" 'ldf vae'
    for path in checkpoints/{vae,ldf}/{model.safetensors,config.yaml,assets/Mean.txt}; do
        assert_state mnt "$path" pending
        cmp "src/$path" "mnt/$path"
        assert_state mnt "$path" verified
    done
    assert_example_served mnt/checkpoints/vae
    assert_no_problems mnt
}

@test "a release of one checkpoint has no main checkpoint" {
    add_checkpoint vae
    write_release
    mount_fs src mnt
    [ ! -e mnt/params ]
    assert_example_served mnt/checkpoints/vae
}

@test "a damaged or missing file of a release stays listed, and costs nothing else" {
    make_release
    flip_byte src/checkpoints/vae/model.safetensors 750
    rm src/checkpoints/ldf/assets/Mean.txt
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/vae/model.safetensors
    assert_open_eio mnt/checkpoints/vae/params/layer.0.bias.f32
    assert_state mnt checkpoints/vae/model.safetensors failed manifest.json
    assert_open_eio mnt/checkpoints/ldf/assets/Mean.txt
    assert_state mnt checkpoints/ldf/assets/Mean.txt missing
    cmp {src,mnt}/checkpoints/vae/config.yaml
    assert_example_served mnt/checkpoints/ldf
}

@test "a release whose files are all absent still lists them, with their sizes" {
    make_release
    rm -r src/checkpoints
    mount_fs src mnt
    assert_equal "$(stat -c %s mnt/checkpoints/vae/config.yaml)" 10
    assert_open_eio mnt/checkpoints/vae/model.safetensors
    run -1 weightfs verify src
}

@test "a wrong total, an incomplete release and an unknown version are problems, not failures" {
    make_release
    cp src/manifest.json sound.json
    for change in total_checkpoint_bytes=7 complete=false format_version=99; do
        jq ".$change" sound.json >src/manifest.json
        mount_fs src mnt
        assert_problem mnt manifest.json "${change%=*}"
        assert_example_served mnt/checkpoints/vae
        assert_state mnt checkpoints/vae/model.safetensors verified
        unmount_fs mnt
    done
}

@test "a checkpoint past 2 GiB is verified and read to its last byte" {
    add_checkpoint large
    file=checkpoints/large/model.safetensors
    python3 - "src/$file" <<'END'
import json, struct, sys
gap = (1 << 31) + 5
header = json.dumps({
    "gap": {"dtype": "U8", "shape": [gap], "data_offsets": [0, gap]},
    "last": {"dtype": "U8", "shape": [7], "data_offsets": [gap, gap + 7]},
}).encode()
with open(sys.argv[1], "wb") as file:
    file.write(struct.pack("<Q", len(header)) + header)
    file.seek(gap, 1)
    file.write(b"the end")
END
    write_release
    mount_fs src mnt
    assert_no_problems mnt
    assert_equal "$(stat -c %s "mnt/$file")" "$(stat -c %s "src/$file")"
    assert_equal "$(tail -c 7 "mnt/$file")" 'the end'
    assert_equal "$(<mnt/checkpoints/large/params/last.u8)" 'the end'
    assert_state mnt "$file" verified
}

@test "a claimed size that is wrong only above 32 bits fails the file" {
    make_release
    edit_json src/manifest.json '.checkpoints[0].configuration.bytes += 4294967296'
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/ldf/config.yaml
    assert_state mnt checkpoints/ldf/config.yaml failed
}

@test "a file manifest makes files/ the verified directory" {
    mkdir -p src/sub
    echo good >src/sub/good
    echo bad >src/bad
    echo unlisted >src/unlisted
    write_file_manifest sub/good bad
    flip_byte src/bad 0
    mount_fs src mnt
    assert_equal "$(cd mnt && echo *)" 'files status.json'
    assert_equal "$(cat mnt/files/sub/good mnt/files/unlisted)" $'good\nunlisted'
    assert_open_eio mnt/files/bad
    assert_state mnt sub/good verified
    assert_state mnt bad failed build.json
    assert_state mnt unlisted unhashed
}

@test "a manifest as SOURCE shows only what it lists" {
    mkdir src
    echo listed >src/listed
    echo unlisted >src/unlisted
    write_file_manifest listed
    mount_fs src/build.json mnt
    assert_equal "$(<mnt/files/listed)" listed
    [ ! -e mnt/files/unlisted ]
}

@test "manifests are known by shape, in other projects' spellings" {
    mkdir src
    echo good >src/good
    echo bad >src/bad
    entries=$(entry good && entry bad)
    flip_byte src/bad 0
    while read -r spelling; do
        echo "$spelling"
        jq -s "$spelling" <<<"$entries" >src/contents.json
        run -1 weightfs verify src
        assert_equal "$(weightfs cat src files/good -o verify=require)" good
        assert_fails_with contents.json weightfs cat src files/bad
    done <<'END'
.
{artifacts: map({name: .path, size: .bytes, sha256})}
{a: {b: {outputs: map({file: .path, size_bytes: .bytes, digest: "sha256:\(.sha256)"})}}}
{entries: map({filename: .path, length: .bytes, hashes: {sha256}})}
{items: map({relative_path: .path, fileSize: .bytes, checksum: .sha256})}
{siblings: map({rfilename: .path, size: .bytes, lfs: {sha256, size: .bytes}})}
{files: map({Path: .path, Size: .bytes, SHA256: .sha256})}
{files: map({(.path): {size: .bytes, sha256}}) | add}
END
}

@test "digests in base64 count, bare or as Subresource Integrity spells them" {
    mkdir src
    echo good >src/good
    for form in md5:md5Hash: md5:digest: sha1:hash: sha256:sha256: sha256:integrity:sha256- \
        sha384:integrity:sha384- sha512:integrity:sha512-; do
        IFS=: read -r algorithm key prefix <<<"$form"
        digest=$prefix$(openssl dgst -"$algorithm" -binary src/good | base64 -w0)
        echo evil >src/bad
        jq -n --arg key "$key" --arg digest "$digest" \
            '[{path: ("good", "bad"), size: 5, ($key): $digest}]' >src/contents.json
        assert_equal "$(weightfs cat src files/good -o verify=require)" good
        assert_fails_with "digest mismatch: its $algorithm is" weightfs cat src files/bad
    done
    edit_json src/contents.json '.[0].integrity |= sub("-."; "-!")'
    assert_fails_with 'of good is malformed' sh -c 'weightfs verify src >&2'
}

@test "a manifest may be JSON Lines, and a bad line is named" {
    mkdir src
    echo good >src/good
    echo bad >src/bad
    { echo && entry good | jq -c . && printf ' \r\n' && entry bad | jq -c .; } >src/manifest.jsonl
    flip_byte src/bad 0
    assert_equal "$(weightfs cat src files/good -o verify=require)" good
    assert_fails_with manifest.jsonl weightfs cat src files/bad
    echo '{"path": good}' >>src/manifest.jsonl
    run -3 weightfs verify src
    assert_contains "$output" manifest.jsonl 'line 5'
}

@test "entries that say they are directories make no claim, and other directories fail" {
    mkdir -p src/sub
    echo good >src/sub/good
    entry sub/good | jq '[., {Path: "sub", Size: 4096, IsDir: true},
        {type: "directory", path: "sub", size: 0, oid: ("a" * 40)}]' >src/listing.json
    run -0 weightfs verify src
    assert_contains "$output" '1 verified'
    edit_json src/listing.json '.[2].type = "file"'
    run -1 weightfs verify src
    assert_contains "$output" 'sub: is not a regular file'
}

@test "JSON that only resembles a manifest makes no claim" {
    copy_example
    echo '{"datasets": [{"path": "train", "size": 1000, "name": "books"}]}' >src/settings.json
    jq -n --arg digest "sha512-$(openssl dgst -sha512 -binary </dev/null | base64 -w0)" \
        '{libraries: {a: {path: "a/1.0", sha512: $digest}}, assets: {icon: $digest}}' >src/app.deps.json
    echo '[{"bytes": "c2l4dGVlbiBieXRlcyBpbg==", "text": "\u0000"}]' >src/tokens.json
    run -0 weightfs verify src
    assert_lacks "$output" train
}

@test "several names for one file are hashed once" {
    mkdir src
    head -c 1M /dev/urandom >src/libx.so.0.1
    ln -s libx.so.0.1 src/libx.so.0
    ln src/libx.so.0.1 src/libx.so
    write_file_manifest libx.so libx.so.0 libx.so.0.1
    mount_fs src mnt -o cache=none
    bytes_read() { awk '$1 == "rchar:" { print $2 }' "/proc/$DAEMON_PID/io"; }
    before=$(bytes_read)
    for name in libx.so libx.so.0 libx.so.0.1; do
        : <"mnt/files/$name"
        assert_state mnt "$name" verified
    done
    assert_equal $((($(bytes_read) - before) >> 20)) 1
    cmp src/libx.so mnt/files/libx.so.0
}

@test "a program runs from the mount with its shared library, unless that is damaged" {
    need_program cc
    mkdir src
    cc -shared -fPIC -Wl,-soname,libanswer.so.1 -o src/libanswer.so.1.0 -x c - \
        <<<'int answer(void) { return 42; }'
    ln -s libanswer.so.1.0 src/libanswer.so.1
    cc -o src/ask -Wl,-rpath,'$ORIGIN' -x c - -x none src/libanswer.so.1 \
        <<<'int answer(void); int main(void) { return answer(); }'
    write_file_manifest ask libanswer.so.1 libanswer.so.1.0
    mount_fs src mnt
    run -42 mnt/files/ask
    assert_state mnt ask verified
    assert_state mnt libanswer.so.1 verified
    unmount_fs mnt

    flip_byte src/libanswer.so.1.0 2000
    mount_fs src mnt
    assert_fails_with libanswer.so.1 mnt/files/ask
    assert_state mnt libanswer.so.1 failed
}

@test "an entry that has lost its path, and JSON Lines that do not parse, are problems" {
    copy_example
    write_file_manifest config.json model.safetensors
    jq .files src/build.json >src/manifest.jsonl
    edit_json src/build.json '.files[1].path = null'
    run -1 weightfs verify src
    assert_contains "$output" 'build.json: entry 2'
    assert_lacks "$output" manifest.jsonl
    rm src/build.json
    echo , >>src/manifest.jsonl
    run -1 weightfs verify src
    assert_contains "$output" manifest.jsonl
}
