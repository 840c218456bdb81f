#!/usr/bin/env bats
# The cache of fetched blocks.
# shellcheck disable=SC2030,SC2031 # each test sets its own variables

load ../helpers
load remote

MODEL=s3://bucket/model

disk_used() {
    du -sB1 "$CACHE/remote-v1" | cut -f1
}

@test "a small read fetches little, and what has been fetched is not fetched again" {
    drive $MODEL read data.bin 0 8 read data.bin 8 9000 read data.bin 2000000 10 >/dev/null
    assert_equal "$(requests '^s3 GET \S+data.bin')/$(bytes_sent)" 2/20480
    assert_equal "$(drive $MODEL whole data.bin)" partial
    assert_fetches $MODEL
    forget_requests
    assert_fetches $MODEL
    assert_equal "$(drive $MODEL whole data.bin read data.bin 9 7 progress | tail -c4)" '0 7'
    assert_equal "$(drive $MODEL whole data.bin)/$(bytes_sent)" whole/0
    assert_equal "$(find "$CACHE" -perm /077)" ''
}

@test "revisions share a file that they have in common" {
    assert_fetches hf://test/model
    mv src/data.bin src/renamed.bin
    forget_requests
    assert_fetches hf://test/model renamed.bin
    assert_equal "$(bytes_sent)" 0
}

@test "damage of any kind costs a fetch" {
    assert_fetches $MODEL
    first=$(echo "$CACHE"/remote-v1/*-0)
    for damage in "flip_byte $first 9" "flip_byte $first 900000" "truncate -s 70000 $first" \
        "cp ${first%0}1 $first" "cp src/data.bin $CACHE/remote-v1/usage; rm $first"; do
        eval "$damage"
        forget_requests
        assert_fetches $MODEL
        assert_at_most 1 "$(bytes_sent)"
        forget_requests
        assert_fetches $MODEL
        assert_equal "$(bytes_sent)" 0
    done
}

@test "blocks that failed their check are forgotten" {
    fault flip
    drive $MODEL cat data.bin forget data.bin | tail -c6 | grep -qax again
    fault none
    assert_fetches $MODEL
}

@test "a cache that is deleted is made anew, and kept within its size" {
    export CACHE_SIZE=4000000
    head -c 3000000 /dev/urandom >src/other
    drive $MODEL shell "rm -r $XDG_CACHE_HOME" cat other shell "rm -r $CACHE/remote-v1" cat other \
        cat data.bin >/dev/null
    assert_at_most "$(disk_used)" $CACHE_SIZE
    forget_requests
    assert_fetches $MODEL
    assert_equal "$(bytes_sent)" 0
}

@test "mounts that run at once, or are killed, keep within the size and get the right bytes" {
    export CACHE_SIZE=5000000
    for name in a b c; do head -c 6000000 /dev/urandom >"src/$name"; done
    jobs=()
    for name in a b c a; do
        drive $MODEL cat "$name" | cmp - "src/$name" &
        jobs+=($!)
    done
    # shellcheck disable=SC2016 # the driver's shell expands it
    run -1 drive $MODEL read b 0 9 shell 'kill -KILL $(pgrep -P $PPID weightfs-fetch)' read b 9 9
    assert_contains "$output" 'EIO: weightfs-fetch, which does the fetching, has ended'
    for job in "${jobs[@]}"; do wait "$job"; done
    assert_at_most "$(disk_used)" $CACHE_SIZE
    assert_at_most 1000000 "$(disk_used)"

    assert_fetches $MODEL
    forget_requests
    assert_fetches $MODEL
    assert_equal "$(bytes_sent)" 0
    CACHE_SIZE=100000 assert_fetches $MODEL a
    assert_at_most "$(disk_used)" 100000
}

@test "a full disk, or a folder that others can write, costs a note" {
    chmod 777 "$XDG_CACHE_HOME"
    CACHE=$XDG_CACHE_HOME assert_fetches $MODEL 2>notes
    assert_contains "$(<notes)" 'is not yours alone to write in'
    assert_equal "$(ls "$XDG_CACHE_HOME")" ''

    need_root
    mkdir "$CACHE"
    mount -t tmpfs -o size=1m,mode=700 none "$CACHE" || cannot_run 'it cannot mount a tmpfs'
    assert_fetches $MODEL 2>notes
    assert_fetches $MODEL 2>/dev/null
    assert_equal "$(grep -c 'cannot write to the cache (No space left' notes)" 1
}
