#!/usr/bin/env bats
# The limits of docs/limits.md: see stress/limits.py. "make stress" adds the large cases.

load ../helpers
load common

@test "a file past a limit is refused by name, in 1 GiB and 5 seconds, and stops nothing else" {
    if sanitized; then
        stress_tool limits --unconfined
    else
        stress_tool limits
    fi
}

@test "a shard that becomes a FIFO or a device after the mount fails at once" {
    make_model tensor_cache_unhashed
    mount_fs src mnt
    rm src/params_shard_[12].bin
    mkfifo src/params_shard_1.bin
    ln -s /dev/zero src/params_shard_2.bin

    assert_open_eio mnt/params/middle.f32
    assert_open_eio mnt/params/last.f32
    assert_state mnt params_shard_1.bin failed 'not a regular file'
    assert_served mnt/params first
}
