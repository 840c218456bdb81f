#!/usr/bin/env bats
# Reading in other orders than a file's own. Bytes and reads are counted, never timed.

load ../helpers
load ../stress/common

MIB=$((1 << 20))

teardown() {
    rm -f faults/*.hold
    common_teardown
}

# orders ARG...: see orders.py.
orders() {
    python3 -B "$BATS_TEST_DIRNAME/orders.py" "$@"
}

daemon_has_read() {
    awk '$1 == "rchar:" { print $2 }' "/proc/$DAEMON_PID/io"
}

# mount_slow: mnt shows a slow mirror of backing.
mount_slow() {
    mount_faulty backing src
    touch faults/frozen
    echo 2 >faults/all.slow
    mount_fs src mnt
    forget_reads
}

@test "a zstd array that is larger than memory is decoded once more, to be read backwards" {
    orders zstd src 192
    mount_fs src mnt -o cache=kept
    orders read mnt/params/w.u32 backwards
    # To check it, to reach its end, and once more; and what is read back of that.
    (($(daemon_has_read) < 4 * 192 * MIB))
    assert_contains "$(ls -l "/proc/$DAEMON_PID/fd")" 'kept/.weightfs-draft-'
    assert_equal "$(find kept -type f)" ''
}

@test "without a cache folder it gives the same bytes" {
    orders zstd src 192
    mount_fs src mnt -o cache=none
    orders read mnt/params/w.u32 backwards
    (($(daemon_has_read) < 8 * 192 * MIB))
}

@test "a deflated array is inflated once for its size and its CRC, and once to be read" {
    orders deflated src 48
    mount_fs src mnt
    orders read mnt/params/w.u32 backwards
    (($(daemon_has_read) < 48 * MIB * 5 / 2))
}

@test "a tensor on slow storage that is read at random is fetched in large reads" {
    orders plain backing 64
    mount_slow
    orders read mnt/params/w.u32 random
    (($(grep -cx $MIB faults/model.safetensors.reads) >= 40))
}

@test "so is one row of a transposed tensor, which is a little of every stored row" {
    orders transposed backing 32
    mount_slow
    cmp -n 4096 mnt/params/w.i32 /dev/zero
    (($(wc -l <faults/model.pt.reads) < 256))
}

@test "a tensor in many small files has several of them fetched at once" {
    orders chunks backing 8
    mount_slow
    local name
    for name in 8 9 10 11 12 13 14 15; do
        hold_reads $name 0
    done
    orders read mnt/params/w.u32 backwards 3>&- &
    wait_until_held 15
    wait_until_held 12
    rm faults/*.hold
    wait $!
}

@test "a few rows of it fetch only their own files" {
    orders chunks backing 8
    mount_slow
    local block
    for block in 50 10 30; do
        dd if=mnt/params/w.u32 bs=4096 skip=$((block * 32)) count=1 status=none |
            cmp -n 4096 - backing/w/$block
    done
    assert_equal "$(find faults -name '[0-9]*.reads' | wc -l)" 3
}

@test "a library that few mounts need is loaded when one does" {
    orders zstd src 1
    mount_fs src mnt
    assert_lacks "$(</proc/"$DAEMON_PID"/maps)" libzstd
    orders read mnt/params/w.u32 backwards
    assert_contains "$(</proc/"$DAEMON_PID"/maps)" libzstd
    assert_lacks "$(</proc/"$DAEMON_PID"/maps)" libpng
}
