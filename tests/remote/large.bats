#!/usr/bin/env bats
# A model that is larger than the cache is fetched once.

load ../helpers
load remote

MODEL=hf://test/model

# write_shards COUNT MIB: one tensor in each, also in ./want. Sets ONCE to a bound on the bytes sent.
write_shards() {
    local shard size=$(($2 << 20)) header
    rm src/data.bin
    mkdir want
    for shard in $(seq "$1"); do
        header="{\"w$shard\":{\"dtype\":\"U8\",\"shape\":[$size],\"data_offsets\":[0,$size]}}"
        echo "$shard" >"want/w$shard.u8"
        truncate -s $size "want/w$shard.u8"
        { printf '\0\1\0\0\0\0\0\0%-256s' "$header" && cat "want/w$shard.u8"; } \
            >"src/model-0000$shard-of-0000$1.safetensors"
    done
    ONCE=$(($1 * size * 11 / 10))
}

@test "shards are checked ahead only as far as the cache holds them" {
    write_shards 6 24
    mount_fs $MODEL mnt -o cache_size=60M
    diff -r mnt/params want
    assert_at_most "$(bytes_sent)" $ONCE
}

@test "safetensors/ checks each shard when it is first read, and serves no byte of a bad one" {
    write_shards 5 6
    weightfs cat src safetensors/model.safetensors >whole
    mount_fs $MODEL mnt -o cache_size=16M
    cmp mnt/safetensors/model.safetensors whole
    assert_at_most "$(bytes_sent)" $ONCE
    unmount_fs mnt

    rm -r "$CACHE"
    fault flip
    mount_fs $MODEL mnt -o cache_size=16M
    run -1 cp mnt/safetensors/model.safetensors part
    assert_at_most "$(stat -c %s part)" 1000
    assert_state mnt model-00001-of-00005.safetensors failed
    unmount_fs mnt
    mount_fs $MODEL mnt -o cache_size=16M,verify=require
    assert_open_eio mnt/safetensors/model.safetensors
}

@test "export fetches each byte once, even of files that are larger than the cache" {
    write_shards 4 6
    weightfs export src local
    for options in cache_size=16M cache_size=1M cache=none cache=none,verify=require; do
        forget_requests
        weightfs export $MODEL out/model -o $options
        assert_at_most "$(bytes_sent)" $(((24 << 20) + 65536))
        diff -r local out/model
        assert_equal "$(ls -A out)" model
        rm -rf out "$CACHE"
    done
    fault flip
    run -1 weightfs export $MODEL out -o cache=none
    [ ! -e out ]
}
