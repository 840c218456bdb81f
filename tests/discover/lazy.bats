#!/usr/bin/env bats
# A large SOURCE is read as far as it is used, and answers as if it had been read whole.

load ../helpers
load ../formats
load ../stress/common
load live

# make_run FOLDER: more checkpoints than are read when mounting.
make_run() {
    forge <<PYTHON
for step in range(40):
    named(f"$1/step_{step}/model.safetensors", "w")
    named(f"$1/flat_{step}.safetensors", "w")
PYTHON
}

# For headers that are slow to parse under a sanitizer.
wait_longer() {
    export WAIT_TIMEOUT=120
}

@test "mounting and reading one checkpoint reads few headers" {
    make_run backing
    mount_faulty backing src
    mount_fs src mnt
    assert_equal "$(cat mnt/checkpoints/{step_7,flat_31}/params/w.u8)" aa
    headers=$(find faults -name "flat_*.reads" | wc -l)
    ((headers >= 1 && headers < 10))
}

@test "each name is found by itself as it is in a listing, and status.json misses nothing" {
    make_run src
    cp "$FIXTURES/torch/model.ckpt" src/flat_3.pt
    cp "$FIXTURES/torch/model.ckpt" src/step_4/pytorch_model.bin
    cp "$FIXTURES/torch/model.ckpt" src/step_5/habit.th
    cp -R "$FIXTURES/tvm" src/deep
    mkdir -p src/checkpoints/step_6 src/a/b
    cp src/flat_1.safetensors src/checkpoints/step_6/model.safetensors
    cp src/flat_1.safetensors src/step_8.safetensors
    cp src/flat_1.safetensors src/a/b/c.safetensors
    echo damaged >src/step_9/model.safetensors
    rm src/deep/params_shard_1.bin
    mount_fs src eager -o rescan=off
    (cd eager/checkpoints && find . -name index.json | sort) >indexes

    for name in flat_3.pt step_4/pytorch_model step_5/habit deep step_6~2 step_8~2 step_8 a/b/c; do
        mount_fs src mnt
        cmp {eager,mnt}/checkpoints/$name/index.json
        is_absent mnt/checkpoints/step_9
        fusermount3 -u mnt
    done
    mount_fs src mnt
    assert_open_eio mnt/files/deep/params_shard_1.bin
    diff <(jq '[.files[].path], .problems' eager/status.json) <(jq '[.files[].path], .problems' mnt/status.json)
    (cd mnt/checkpoints && find . -name index.json | sort) | diff indexes -
    assert_equal "$(readlink mnt/latest)" "$(readlink eager/latest)"
}

@test "a list anywhere in a large SOURCE is heeded by the first open" {
    make_run src
    echo "$(printf '0%.0s' {1..64})  ../step_2/model.safetensors" >src/step_1/SHA256SUMS
    echo "{\"files\": {\"model.safetensors\": \"$(printf '0%.0s' {1..64})\"}}" >src/step_3/any.json
    mount_fs src mnt
    assert_open_eio mnt/checkpoints/step_2/params/w.u8
    assert_open_eio mnt/files/step_3/model.safetensors
}

@test "a plain JSON file has no say outside its folder, whatever was browsed, and that is said" {
    make_run src
    echo "{\"files\": {\"../step_2/model.safetensors\": \"$(printf '0%.0s' {1..64})\"}}" >src/step_1/info.json
    mount_fs src mnt
    assert_holds mnt/checkpoints/step_2/params/w.u8 a
    assert_problem mnt step_1/info.json 'outside its folder'
    assert_state mnt step_2/model.safetensors unhashed
    run ! weightfs verify src
    assert_contains "$output" 'outside its folder'

    mv src/step_1/{info,info-manifest}.json
    wait_until has_state mnt step_2/model.safetensors pending
    assert_open_eio mnt/files/step_2/model.safetensors
}

@test "an ONNX file's claims on a subfolder are heeded by the first open" {
    make_run src
    mkdir src/step_3/data
    printf abcd >src/step_3/data/wrong
    forge <<'PYTHON'
onnx("src/step_3/export.onnx",
     wrong=(2, [2], external(location="data/wrong", checksum="0" * 40)),
     absent=(2, [2], external(location="data/absent")))
PYTHON
    touch -d yesterday src/step_3/*
    assert_fails_with 'digest mismatch' weightfs cat src files/step_3/data/wrong
    assert_fails_with 'digest mismatch' weightfs cat src checkpoints/step_3/data/wrong
    assert_fails_with export.onnx weightfs cat src files/step_3/data/absent
}

@test "a command that names one checkpoint reads no other" {
    make_run backing
    mount_faulty backing src
    weightfs show src::flat_7 'w[0]'
    weightfs ls src::flat_7
    weightfs stats src::flat_7
    weightfs diff src::flat_7 src::flat_7
    touch -d tomorrow backing/flat_7.safetensors
    weightfs ls src::latest
    assert_equal "$(echo faults/*.reads)" faults/flat_7.safetensors.reads
}

@test "the main checkpoint is the one that was there at first, though nobody has asked" {
    save src/run/a.safetensors a
    mount_fs src mnt
    save src/model.safetensors b
    wait_until serves mnt/checkpoints/model b
    serves mnt a
}

@test "a checkpoint that was dropped is parsed again, under the same inodes" {
    forge <<'PYTHON'
Path("src").mkdir()
records = [(f"{'n' * 200}{i}", "U8", [1], i, i + 1) for i in range(20000)]
for step in range(12):
    safetensors(f"src/step_{step}.safetensors", records, bytes([97 + step]) * 20000)
PYTHON
    wait_longer
    name=$(printf 'n%.0s' {1..200})19999.u8
    mount_fs src mnt
    inode=$(stat -c %i "mnt/checkpoints/step_0/params/$name")
    assert_equal "$(cat mnt/checkpoints/step_{1..11}/params/"$name")" bcdefghijkl
    before=$(sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io")
    assert_equal "$(cat "mnt/checkpoints/step_0/params/$name")" a
    (($(sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io") - before > 8000000))
    assert_equal "$(stat -c %i "mnt/checkpoints/step_0/params/$name")" "$inode"

    # A user who goes round them all again has them kept.
    cat mnt/checkpoints/step_{1..11}/params/"$name" >/dev/null
    before=$(sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io")
    assert_equal "$(cat mnt/checkpoints/step_{0..11}/params/"$name")" abcdefghijkl
    (($(sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io") - before < 4000000))
}

@test "a file that is deleted while its dropped header is parsed again harms nothing" {
    forge <<'PYTHON'
Path("backing").mkdir()
records = [(f"{'n' * 2000}{i}", "U8", [1], i, i + 1) for i in range(4000)]
for step in range(8):
    safetensors(f"backing/large_{step}.safetensors", records, bytes(4000))
for step in range(10):
    named(f"backing/small_{step}.safetensors", "w")
PYTHON
    wait_longer
    mkdir faults
    touch faults/closes
    mount_faulty backing src
    MALLOC_PERTURB_=165 mount_fs src mnt -o rescan=0.1,views=params
    test -d mnt/checkpoints/small_0
    for step in {0..7}; do test -d "mnt/checkpoints/large_$step/params"; done
    touch faults/small_0.safetensors.close
    ls mnt/checkpoints/small_0/params >/dev/null 2>&1 3>&- &
    wait_until_held small_0.safetensors
    rm backing/small_0.safetensors
    wait_until eval '! status_query mnt ".files[].path" | grep -q small_0'
    rm faults/small_0.safetensors.close
    wait $! || true
    rm backing/small_{1..8}.safetensors
    wait_until is_absent mnt/checkpoints/small_8
    assert_holds mnt/checkpoints/small_9/params/w.u8 a
}

@test "status.json does not wait for a header that never comes" {
    make_run backing
    mount_faulty backing src
    mount_fs src mnt
    for name in backing/flat_*; do
        hold_reads "${name#*/}" 0
    done
    assert_problem mnt 'slow to answer'
    rm faults/*.hold
    wait_until eval "[ \"\$(status_query mnt '.problems | length')\" = 0 ]"
}

@test "an ambiguous extension loses a tie, and nothing else" {
    save src/run/a.safetensors a
    cp "$FIXTURES/torch/model.ckpt" src/run/a.th
    cp "$FIXTURES/torch/model.ckpt" src/model.pkl
    mount_fs src mnt
    serves mnt/checkpoints/run/a a
    test -e mnt/checkpoints/run/a.th/index.json
    cmp mnt/index.json mnt/checkpoints/model/index.json
}

@test "safetensors/ has the module folders and the chat templates that loaders want" {
    save src/model.safetensors a
    mkdir src/{1_Pooling,2_Normalize,additional_chat_templates,onnx}
    echo '[]' >src/modules.json
    echo '{"pooling": 1}' >src/1_Pooling/config.json
    echo template >src/additional_chat_templates/tools.jinja
    mount_fs src mnt
    assert_lists mnt/safetensors 1_Pooling 2_Normalize additional_chat_templates model.safetensors modules.json
    diff -r {src,mnt/safetensors}/1_Pooling
    diff -r {src,mnt/safetensors}/additional_chat_templates
}

@test "a cache whose download was cut, or whose main snapshot has no weights, says so" {
    repository=src/models--org--tiny
    old=$(printf 'a%.0s' {1..40}) new=$(printf 'b%.0s' {1..40})
    save "$repository/snapshots/$old/model.safetensors" a
    mkdir -p "$repository"/{refs,blobs,"snapshots/$new"}
    echo "$new" >$repository/refs/main
    run -3 weightfs ls src
    assert_contains "$output" "snapshots/$old as SOURCE"

    echo "$old" >$repository/refs/main
    echo part >"$repository/blobs/$new.incomplete"
    run -1 weightfs verify src
    assert_contains "$output" 'incomplete download'
}
