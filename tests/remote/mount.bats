#!/usr/bin/env bats
# Mounts and commands on a URL: what is fetched, and what is checked.

load ../helpers
load remote

MODEL=hf://test/model

# write_model: the tensors "first", "middle" and "last" of 8 MiB, 4 KiB and 8 MiB, also in ./want.
write_model() {
    local name size at=0 header=
    rm src/data.bin
    mkdir want
    for name in first:8388608 middle:4096 last:8388608; do
        size=${name#*:} name=${name%:*}
        head -c "$size" /dev/urandom >"want/$name.u8"
        header+=",\"$name\":{\"dtype\":\"U8\",\"shape\":[$size],\"data_offsets\":[$at,$((at += size))]}"
    done
    { printf '\0\1\0\0\0\0\0\0%-256s' "{${header#,}}" && cat want/{first,middle,last}.u8; } \
        >src/model.safetensors
}

@test "a mount fetches headers, the first open fetches and checks the file, and only once" {
    write_model
    echo hf_secret >"$SERVER/token"
    export HF_TOKEN=hf_secret
    mount_fs $MODEL mnt
    ls -lR mnt >/dev/null
    assert_at_most "$(bytes_sent)" 100000
    jq -e .tensors mnt/index.json >/dev/null
    assert_at_most "$(bytes_sent)" 100000
    assert_state mnt model.safetensors pending
    cmp mnt/params/middle.u8 want/middle.u8
    assert_state mnt model.safetensors verified
    diff -r mnt/params want
    diff -r mnt/files src
    assert_state mnt config.json verified
    assert_at_most "$(bytes_sent)" 17000000
    assert_logged verify=stream
    assert_equal "$(grep -c verify=stream "$DAEMON_LOG")" 1
    assert_lacks "$(cat mnt/status.json "$DAEMON_LOG" /proc/self/mounts)" hf_secret
    assert_lacks "$(</proc/"$DAEMON_PID"/maps)" libcurl
    helper=$(pgrep -P "$DAEMON_PID" weightfs-fetch)
    unmount_fs mnt
    wait_until has_ended "$helper"

    forget_requests
    mount_detached $MODEL mnt
    diff -r mnt/params want
    assert_equal "$(bytes_sent)" 0
}

@test "a wrong byte fails the file, and is not kept for the next mount" {
    write_model
    fault flip
    mount_fs $MODEL mnt
    assert_open_eio mnt/params/middle.u8
    assert_state mnt model.safetensors failed sha256
    fault none
    weightfs verify $MODEL
}

@test "a byte that is damaged once on the way costs a second fetch, unless it has been served" {
    write_model
    fault flip 1
    mount_fs $MODEL mnt
    diff -r mnt/params want
    assert_state mnt model.safetensors verified
    unmount_fs mnt
    rm -r "$CACHE"
    fault flip 1
    mount_fs $MODEL mnt -o verify=stream
    cat mnt/params/* >/dev/null || true
    wait_until has_state mnt model.safetensors failed
}

@test "a check fetches in large requests, and damage to the cache afterwards costs a fetch" {
    write_model
    mount_fs $MODEL mnt
    cmp mnt/params/middle.u8 want/middle.u8
    assert_at_most "$(requests '^cdn')" 13 # of 1 MiB each there would be 18
    for segment in "$CACHE"/remote-v1/*-1; do flip_byte "$segment" 900000; done
    truncate -s 900000 "$CACHE"/remote-v1/*-6
    forget_requests
    diff -r mnt/params want
    assert_state mnt model.safetensors verified
    assert_at_most 1 "$(bytes_sent)"
}

@test "a later mount reads straight from the cache, and damage there still costs only a fetch" {
    write_model
    mount_fs $MODEL mnt
    cmp mnt/params/middle.u8 want/middle.u8
    unmount_fs mnt
    for segment in "$CACHE"/remote-v1/*-[135]; do flip_byte "$segment" 900000; done
    forget_requests
    mount_fs $MODEL mnt
    diff -r mnt/params want
    assert_contains "$(ls -l "/proc/$DAEMON_PID/fd")" remote-v1/
    assert_state mnt model.safetensors verified
    assert_at_most 1 "$(bytes_sent)"
    assert_at_most "$(bytes_sent)" $((13 << 20))
}

@test "verify=stream fetches what is read, and checks the file once it has all of it" {
    write_model
    for outcome in flip:failed none:verified; do
        fault "${outcome%:*}"
        forget_requests
        mount_fs $MODEL mnt -o verify=stream
        cmp mnt/params/middle.u8 want/middle.u8
        assert_at_most "$(bytes_sent)" 1000000
        assert_state mnt model.safetensors streamed
        cat mnt/params/* >/dev/null || [ "$outcome" = flip:failed ]
        wait_until has_state mnt model.safetensors "${outcome#*:}"
        unmount_fs mnt
    done
}

@test "under a pinned seal only the needed blocks are fetched, and checked" {
    write_model
    pin=$(weightfs seal src | grep -oP 'pin=sha256:\w+')
    fault flip
    mount_fs s3://bucket/model mnt -o "$pin"
    cmp mnt/params/middle.u8 want/middle.u8
    assert_at_most "$(bytes_sent)" 2500000
    assert_eio mnt/params/last.u8
}

@test "an outage fails one call and is no verdict, and a stalled open can be given up" {
    write_model
    WEIGHTFS_RETRIES=0 WEIGHTFS_TIMEOUT=100 mount_fs $MODEL mnt
    ls mnt/params >/dev/null
    fault busy
    assert_open_eio mnt/params/middle.u8
    assert_state mnt model.safetensors pending
    assert_logged 'answered HTTP 503'
    fault none
    cmp mnt/params/middle.u8 want/middle.u8
    unmount_fs mnt

    WEIGHTFS_TIMEOUT=100 mount_fs $MODEL mnt -o cache=none
    ls mnt/params >/dev/null
    fault stall
    run -124 timeout -s INT 0.3 cat mnt/params/middle.u8
    assert_state mnt model.safetensors pending
    unmount_fs mnt
}

@test "every command takes a URL, and none shows its password or query" {
    write_model
    url="http://me:secret@${URL#*//}/web/model.safetensors?secret"
    for source in $MODEL s3://bucket/model/model.safetensors "$url"; do
        assert_equal "$(weightfs ls "$source")" "$(weightfs ls src)"
        weightfs cat "$source" params/middle.u8 | cmp - want/middle.u8
    done
    weightfs diff $MODEL s3://bucket/model
    weightfs extract $MODEL out -o cache_size=1M
    diff -r out/params want
    assert_equal "$(weightfs stats "$url" middle)" "$(weightfs stats src middle)"
    weightfs seal $MODEL --output remote.seal
    weightfs verify src -o manifest=remote.seal
    run -5 weightfs verify "$url" --json
    assert_lacks "$output" secret
    run -3 weightfs ls "${url/model/absent}"
    assert_lacks "$output" secret
    mount_fs "$url" mnt
    assert_lacks "$(cat mnt/status.json "$DAEMON_LOG" /proc/self/mounts)" secret
}

@test "the shards of an index are found beside its URL" {
    write_model
    mkdir src/shards
    mv src/model.safetensors src/shards/one.safetensors
    jq -n '{weight_map: ({first: 0, middle: 0, last: 0} | map_values("shards/one.safetensors"))}' \
        >src/model.safetensors.index.json
    mount_fs "$URL/web/model.safetensors.index.json" mnt
    diff -r mnt/params want
}

@test "a repository that can be listed but not read ends with status 3, and is not mounted" {
    write_model
    fault gated
    run -3 weightfs ls $MODEL
    assert_contains "$output" 'gated; accept its terms' 'no checkpoint could be read'
    run -3 weightfs cat $MODEL params/middle.u8
    need_fuse
    mkdir mnt
    run -3 weightfs $MODEL mnt
    mount_fs $MODEL mnt -o allow_empty
    fault none
    cmp mnt/files/config.json src/config.json
}
