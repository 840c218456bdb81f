#!/usr/bin/env bats
# extract and export from a URL.

load ../helpers
load remote

@test "under verify=stream, no tensor of a file that fails in the end gets its name" {
    local header='' at=0 name
    rm src/data.bin
    for name in {a..p}; do
        header+=",\"$name\":{\"dtype\":\"U8\",\"shape\":[1048576],\"data_offsets\":[$at,$((at += 1048576))]}"
    done
    { printf '\0\10\0\0\0\0\0\0%-2048s' "{${header#,}}" && head -c "$at" /dev/urandom; } \
        >src/model.safetensors
    fault flip
    run -1 weightfs extract hf://test/model out -o verify=stream
    run -1 weightfs export hf://test/model model -o verify=stream,shard=1M
    assert_equal "$(find . -path './src' -prune -o -type f -print)" ''
    fault none
    weightfs extract hf://test/model out -o verify=stream
    cat out/params/* | cmp - <(tail -c "$at" src/model.safetensors)
}
