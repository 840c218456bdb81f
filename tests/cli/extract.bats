#!/usr/bin/env bats
# weightfs extract: real files, checked, whole, and only inside DEST.

load ../helpers

setup() {
    common_setup
    copy_example
}

files_in() {
    [ ! -e "$1" ] || find "$1" ! -type d -printf '%P\n' | sort | xargs
}

@test "by default it writes params/, and creates DEST" {
    weightfs extract src new/out
    assert_equal "$(ls new/out)" params
    assert_equal "$(files_in new/out/params)" \
        'embed.weight.f32 head.weight.bf16 layer.0.bias.f32 layer.0.weight.f16'
    assert_example_served new/out
}

@test "it writes the files and folders that are named, and no others" {
    weightfs extract src out npy/head.weight.npy files/ index.json
    assert_equal "$(files_in out)" \
        'files/SHA256SUMS files/config.json files/model.safetensors index.json npy/head.weight.npy'
    diff -r src out/files
}

@test "the whole tree comes out as the mount shows it, modes included, but for the link" {
    printf '#!/bin/sh\n' >src/tool
    chmod +x src/tool
    weightfs extract src out .
    mount_fs src mnt
    diff -r -x status.json -x latest mnt out
    diff <(find mnt ! -type l -printf '%P %m\n' | sort) <(find out -printf '%P %m\n' | sort)
}

@test "it overwrites only with --force" {
    mkdir -p out/params
    echo mine >out/params/layer.0.bias.f32
    assert_fails_with --force weightfs extract src out
    assert_equal "$(<out/params/layer.0.bias.f32)" mine
    weightfs extract src out --force
    assert_example_served out
    assert_equal "$(find out -type f | wc -l)" 4
}

@test "a damaged source gives status 1 and no file, and costs no other file" {
    flip_byte src/model.safetensors 750
    run -1 weightfs extract src out params files
    assert_contains "$output" model.safetensors
    assert_equal "$(files_in out)" 'files/SHA256SUMS files/config.json'
}

@test "with --force, a damaged source leaves the earlier file in place" {
    weightfs extract src out
    flip_byte src/model.safetensors 750
    run -1 weightfs extract src out --force
    assert_example_served out
}

@test "a link in DEST, to a folder or to a file, is not written through" {
    mkdir -p elsewhere one two/params
    echo mine >elsewhere/file
    ln -s ../elsewhere one/params
    assert_fails_with params weightfs extract src one --force
    ln -s ../../elsewhere/file two/params/layer.0.bias.f32
    ln elsewhere/file two/params/embed.weight.f32
    weightfs extract src two --force
    assert_example_served two
    assert_equal "$(files_in elsewhere): $(<elsewhere/file)" 'file: mine'
}

@test "a tensor's name and a PATH cannot lead out of DEST" {
    python3 - <<'END'
import json, struct
names = ["../../up", "/root", ".."]
table = {n: {"dtype": "U8", "shape": [1], "data_offsets": [i, i + 1]} for i, n in enumerate(names)}
header = json.dumps(table).encode()
open("odd.safetensors", "wb").write(struct.pack("<Q", len(header)) + header + b"abc")
END
    weightfs extract odd.safetensors box/out
    assert_fails_with .. weightfs extract src box/out ../params
    assert_equal "$(files_in box)" \
        'out/params/%2E.%2F..%2Fup.u8 out/params/%2E..u8 out/params/%2Froot.u8'
}

@test "a PATH that is not in the tree, or a DEST that is a file, is named" {
    assert_fails_with params/nothing weightfs extract src out params/nothing
    assert_equal "$(files_in out)" ''
    touch taken
    assert_fails_with taken weightfs extract src taken
}

@test "with several checkpoints and no main one, it writes the params/ of each" {
    mkdir -p many/first many/second
    cp src/model.safetensors many/first
    cp src/model.safetensors many/second
    weightfs extract many out
    assert_example_served out/checkpoints/first
    assert_example_served out/checkpoints/second
    assert_equal "$(find out -type f | wc -l)" 8
}

@test "it does not write into SOURCE" {
    run -2 weightfs extract src src/out
    [ ! -e src/out ]
}

@test "progress is drawn on a terminal, and never into a pipe" {
    truncate -s 64M src/large
    assert_lacks "$(weightfs extract src piped files 2>&1)" $'\r'
    python3 -c 'import pty; pty.spawn("weightfs extract src shown files".split())' </dev/null >screen
    assert_contains "$(<screen)" $'\r' %
    cmp src/large shown/files/large
}

@test "a PATH may be a glob, of paths or of tensors" {
    weightfs extract src out 'npy/layer.*' '*/embed.weight.f32' '*.bias' 'fil*/*.json'
    assert_equal "$(files_in out | tr ' ' '\n' | LC_ALL=C sort)" 'f32/embed.weight.f32
files/config.json
npy/layer.0.bias.npy
npy/layer.0.weight.npy
params/embed.weight.f32
params/layer.0.bias.f32'
}

@test "Ctrl-C leaves no draft on a filesystem that cannot make a file without a name" {
    need_fuse
    need_program bindfs
    mkdir real dest
    bindfs real dest 3>&-
    truncate -s 4G src/large
    python3 - <<'END' || status=$?
import glob, signal, subprocess, time
command = "weightfs extract src dest files/large".split()
job = subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
while not glob.glob("real/files/.weightfs-draft-*") and job.poll() is None:
    time.sleep(0.01)
job.send_signal(signal.SIGINT)
assert job.wait() == -signal.SIGINT
END
    fusermount3 -uz dest
    assert_equal "${status:-0} $(find real -name '.weightfs-draft-*')" '0 '
}
