#!/usr/bin/env bats
# weightfs verify

load ../helpers
load ../stress/common

assert_names_the_damaged_tensor() {
    run -1 weightfs verify src
    assert_contains "$output" middle
    assert_lacks "$output" early
    run -1 --separate-stderr weightfs verify src --json
    assert_equal "$(jq -c '[.files[].damaged_tensors // empty]' <<<"$output")" '[["middle"]]'
}

@test "a sound model passes" {
    make_model shards
    write_sums
    run -0 weightfs verify src
    run -0 --separate-stderr weightfs verify src --json
    assert_equal "$(jq '[.files[] | select(.state == "verified")] | length' <<<"$output")" 5
}

@test "each bad file gets one line with its cause" {
    make_model tensor_cache
    flip_byte src/params_shard_0.bin 7
    truncate -s 1000 src/params_shard_1.bin
    rm src/params_shard_2.bin

    run -1 weightfs verify src
    for pair in '0:digest mismatch' 1:short 2:missing; do
        line=$(grep -F "params_shard_${pair%:*}.bin" <<<"$output")
        assert_equal "$(wc -l <<<"$line")" 1
        assert_contains "$line" "${pair#*:}" ndarray-cache.json
    done

    run -1 --separate-stderr weightfs verify src --json
    assert_equal "$(jq -c '[.files[] | select(.path | endswith(".bin")).state]' <<<"$output")" \
        '["failed","failed","missing"]'
}

@test "with no digest to check, the status is 5 and seal is suggested" {
    make_model tensor_cache_unhashed
    run -5 weightfs verify src
    assert_contains "$output" seal
    truncate -s 5 src/params_shard_1.bin
    run -1 weightfs verify src
}

@test "a read error is not a pass" {
    make_model plain backing
    write_sums backing
    mount_faulty backing src
    echo 300000 >faults/model.safetensors.eio
    run ! weightfs verify src
    assert_contains "$output" model.safetensors 'Input/output error'

    rm backing/SHA256SUMS
    weightfs seal backing
    run ! weightfs verify src
    mv faults/model.safetensors.{eio,end}
    run ! weightfs verify src
    assert_contains "$output" model.safetensors
}

@test "a list that cannot be read is not a pass" {
    make_model plain backing
    (cd backing && sha256sum config.json >SHA256SUMS && md5sum model.safetensors >MD5SUMS)
    mount_faulty backing src
    touch faults/MD5SUMS.eio
    run ! weightfs verify src
    assert_contains "$output" MD5SUMS 'Input/output error'
}

@test "a seal names the damaged tensors" {
    make_model
    weightfs seal src -o cache=none
    damage_tensor src/model.safetensors middle
    assert_names_the_damaged_tensor
}

@test "an earlier receipt names the damaged tensors, even in a copy" {
    make_model
    write_sums
    weightfs verify src
    cp src/model.safetensors copy
    mv copy src/model.safetensors
    damage_tensor src/model.safetensors middle
    assert_names_the_damaged_tensor
}

@test "files are hashed side by side" {
    (($(nproc) > 1)) || skip "there is one processor"
    make_model tensor_cache backing
    rm backing/params_shard_2.bin
    mount_faulty backing src
    hold_reads params_shard_0.bin 100000
    hold_reads params_shard_1.bin 100000
    weightfs verify src >report 2>&1 3>&- &
    wait_until_held params_shard_0.bin
    wait_until_held params_shard_1.bin
    rm faults/*.hold
    wait $! || assert_equal $? 1
    assert_lacks "$(<report)" mismatch
}

@test "a terminal gets a progress bar with rate and time left, and a pipe gets none" {
    need_program script
    mkdir backing
    head -c 4000000 /dev/zero >backing/large
    write_sums backing
    mount_faulty backing src
    hold_reads large 3000000
    TERM=xterm script -qefc 'weightfs verify src' /dev/null >screen </dev/null 3>&- &
    wait_until grep -qE '[1-9][0-9]%.*B/s.*left' screen
    release_reads large
    wait $!

    run -0 weightfs verify src
    assert_lacks "$output" $'\r'
    assert_lacks "$output" $'\e'
}

@test "files that a trusted manifest does not list are named, and fail --strict" {
    make_model
    write_sums
    for option in manifest=src/SHA256SUMS "pin=sha256:$(sha256_of src/SHA256SUMS)"; do
        echo 'import os' >src/modeling_extra.py
        mkdir -p src/.git
        touch src/.git/HEAD
        run -0 weightfs verify src -o "$option"
        assert_equal "$(grep -o '^unlisted [^:]*' <<<"$output")" 'unlisted modeling_extra.py'
        run -1 --separate-stderr weightfs verify src -o "$option" --strict --json
        assert_equal "$(jq -c '[.ok, (.files[] | select(.unlisted).path)]' <<<"$output")" \
            '[false,"modeling_extra.py"]'
        rm src/modeling_extra.py
        weightfs verify src -o "$option" --strict
    done
    weightfs verify src --strict
    touch src/notes
    assert_lacks "$(weightfs verify src)" unlisted
    run -1 weightfs verify src --strict
}

@test "an unfinished download fails verify and is not sealed, digest or not" {
    make_model
    truncate -s -1 src/model.safetensors
    run -1 weightfs verify src
    assert_contains "$output" model.safetensors
    write_sums
    run -1 weightfs verify src
    run -1 weightfs seal src --force
    assert_contains "$output" 'not whole'
    [ ! -e src/weightfs.seal ]
}

@test "a cache's blob and its links count once, and its locks not at all" {
    make_model plain model
    blob=$(sha256_of model/model.safetensors)
    mkdir -p hub/models--a--b/{blobs,snapshots/{1,2}} hub/.locks/models--a--b
    mv model/model.safetensors "hub/models--a--b/blobs/$blob"
    touch "hub/.locks/models--a--b/$blob.lock"
    for snapshot in hub/models--a--b/snapshots/*; do
        ln -s "../../blobs/$blob" "$snapshot/model.safetensors"
    done
    run -0 weightfs verify hub
    [[ ${lines[-1]} == '1 verified '*' 0 unhashed' ]]
}

@test "seal --force replaces a seal that no longer holds, but overrides no other claim" {
    make_model
    weightfs seal src
    echo '{"changed": true}' >src/config.json
    run -1 weightfs seal src
    assert_contains "$output" --force
    weightfs seal src --force
    weightfs verify src --strict
    write_sums
    echo '{}' >src/config.json
    run -1 weightfs seal src --force
    assert_contains "$output" SHA256SUMS
    assert_lacks "$output" --force
}
