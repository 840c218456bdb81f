#!/usr/bin/env bats
# Reading ahead on slow storage. Reads are counted, never timed.

load ../helpers
load ../stress/common

MIB=$((1 << 20))
MODEL=model.safetensors

teardown() {
    rm -f faults/*.hold
    common_teardown
}

# make_slow LAYOUT [sums]: src is a slow mirror of backing.
make_slow() {
    make_model "$1" backing
    [ -z "${2:-}" ] || write_sums backing
    mount_faulty backing src
    touch faults/frozen
    echo 2 >faults/all.slow
}

# fetched: the bytes that have been read from the source.
fetched() {
    find faults -name '*.reads' -exec cat {} + | awk '{ sum += $1 } END { print sum + 0 }'
}

# are_held COUNT: at least so many reads are in flight.
are_held() {
    (($(find faults -name '*.held' -exec cat {} + | wc -l) >= $1))
}

# assert_many_in_flight COMMAND...: it has six reads under way at once, and succeeds. The
# source is made slower than any reader, since only a reader that waits widens the window.
# Reads are held past hold_mib, or below it if that is negative.
assert_many_in_flight() {
    echo 200 >faults/all.slow
    hold_reads $MODEL $((${hold_mib:-16} * MIB))
    "$@" >out 3>&- &
    wait_until are_held 6
    echo 2 >faults/all.slow
    release_reads $MODEL
    wait $!
}

# read_front MIB: reads so much of the large tensor, which must be right.
read_front() {
    dd if=mnt/params/middle.f32 bs=128k count=$(($1 * 8)) status=none >front
    cmp -n $(($1 * MIB)) front want/middle.f32
}

# fault_in FILE MIB: prints a mapping, whose pages are touched forwards from there to the end, and
# then backwards from there.
fault_in() {
    python3 -c '
import mmap, sys
with open(sys.argv[1], "rb") as file:
    data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
start = int(sys.argv[2]) << 20
after = [data[at : at + 4096] for at in range(start, len(data), 4096)]
before = [data[at : at + 4096] for at in range(0, start, 4096)[::-1]]
sys.stdout.buffer.write(b"".join(before[::-1] + after))' "$@"
}

has_no_fetchers() {
    (($(find "/proc/$DAEMON_PID/task" -mindepth 1 -maxdepth 1 | wc -l) <= $1))
}

# cached FILE: how much of it is in the page cache, in percent.
cached() {
    echo $((100 * $(fincore --bytes --noheadings -oRES "$1") / $(stat -c %s "$1")))
}

# Like the kernel's NFS client, slowfs keeps its pages in the cache.
mount_cached_mirror() {
    need_program fincore
    make_model large backing
    write_sums backing
    mkdir src
    in_background "$BUILD_DIR/bench/slowfs" backing src -f >/dev/null
    wait_until is_mounted src
}

@test "a sweep through a mount keeps many reads in flight, in every view" {
    make_slow large
    for view in params f32; do
        mount_fs src "$view"
        assert_many_in_flight cat "$view/$view/middle.f32"
        cmp out want/middle.f32
    done
    mount_fs src files
    assert_many_in_flight cat files/files/$MODEL
    cmp out backing/$MODEL
}

@test "so do page faults, in either direction" {
    make_slow large
    # Faults that go backwards come one by one, and on a busy machine too slowly ever to wait for
    # the source. So that reader has widened the window by the time it turns round.
    for way in 0:16 16:-12; do
        start=${way%:*}
        mount_fs src "mnt$start"
        : <"mnt$start/params/middle.f32" # the header is read now, before any read is held
        hold_mib=${way#*:} assert_many_in_flight fault_in "mnt$start/params/middle.f32" "$start"
        cmp out want/middle.f32
    done
}

@test "so do the hash pass and the commands" {
    make_slow large sums
    assert_many_in_flight weightfs verify src
    assert_many_in_flight weightfs seal src --output made.seal
    assert_many_in_flight weightfs stats src -o verify=off
    assert_many_in_flight weightfs diff src backing -o verify=off
    assert_many_in_flight weightfs extract src copy -o verify=off
    cmp copy/params/middle.f32 want/middle.f32
    assert_many_in_flight weightfs cat src params/middle.f32 -o verify=off
    cmp out want/middle.f32
}

@test "the headers of shards are read side by side" {
    make_slow many_shards
    for number in 3 4 5 6 7 8; do
        hold_reads "model-0000$number-of-00008.safetensors" 0
    done
    weightfs ls src >out 3>&- &
    wait_until are_held 6
    rm faults/*.hold
    wait $!
    assert_contains "$(<out)" '256 tensors'
}

@test "a sweep over small tensors, in the order of their names, is fetched in large reads" {
    make_slow many_shards
    mount_fs src mnt
    forget_reads
    cmp <(cat mnt/params/*) <(cat want/*)
    (($(cat faults/*.reads | wc -l) < 200))
    (($(fetched) < 2 * 32 * MIB))
}

@test "eight readers of their own rows each get their bytes, and the file is fetched about once" {
    make_slow large
    mount_fs src mnt
    forget_reads
    readers=()
    for rank in 0 1 2 3 4 5 6 7; do
        dd if=mnt/params/middle.f32 of="rank$rank" bs=128k skip=$((rank * 32)) count=32 \
            status=none 3>&- &
        readers+=($!)
    done
    wait "${readers[@]}"
    cat rank? | cmp - want/middle.f32
    (($(fetched) < 48 * MIB))
    grep -qx $MIB faults/$MODEL.reads
}

@test "a lone small read fetches little, and checks only its own shard" {
    make_slow many_shards
    mount_fs src mnt
    forget_reads
    assert_served mnt/params t40
    (($(fetched) < MIB))
    write_sums backing
    mount_fs src checked
    forget_reads
    assert_served checked/params t40
    assert_equal "$(cd faults && echo model-*.reads)" model-00002-of-00008.safetensors.reads
}

@test "prefetch=SIZE bounds what is fetched beyond a reader, and prefetch=off fetches nothing" {
    make_slow large
    for limit in off:9 4M:13; do
        mount_fs src mnt -o "prefetch=${limit%:*}"
        forget_reads
        read_front 8
        unmount_fs mnt
        (($(fetched) <= ${limit#*:} * MIB))
    done
    (($(fetched) >= 9 * MIB))
}

@test "reading ahead stops when the reader does, and its threads end" {
    make_slow large
    mount_fs src mnt
    threads=$(find "/proc/$DAEMON_PID/task" -mindepth 1 -maxdepth 1 | wc -l)
    read_front 4
    wait_until has_no_fetchers $((threads + $(nproc)))
    (($(fetched) > 5 * MIB && $(fetched) < 16 * MIB))
}

@test "an error ahead of the reader fails nothing" {
    make_slow large
    mount_fs src mnt
    echo $((8 * MIB + MIB / 2)) >faults/$MODEL.eio
    read_front 8
    assert_no_problems mnt
    assert_prefix_then_eio want/middle.f32 <mnt/params/middle.f32
    rm faults/$MODEL.eio
    assert_served mnt/params middle
}

@test "nor does a read that hangs ahead of the reader" {
    make_slow large
    mount_fs src mnt
    hold_reads $MODEL $((8 * MIB + MIB / 2))
    read_front 8
    wait_until_held $MODEL
}

@test "what was read ahead is checked before it is served" {
    make_slow large sums
    mount_fs src mnt
    assert_served mnt/params first
    flip_byte backing/$MODEL $((20 * MIB))
    forget_reads
    assert_prefix_then_eio want/middle.f32 <mnt/params/middle.f32
    grep -qx $MIB faults/$MODEL.reads
    assert_state mnt $MODEL failed
}

@test "a model that was cold is cached once, and fetched once" {
    mount_cached_mirror
    mount_fs src mnt
    assert_served mnt/params first middle last
    (($(cached src/$MODEL) <= 20))
    (($(getfattr --only-values -n user.bytes src) < 36 * MIB))
}

@test "pages that were cached before the mount stay" {
    mount_cached_mirror
    cat src/$MODEL >/dev/null
    mount_fs src mnt
    assert_served mnt/params first middle last
    (($(cached src/$MODEL) > 80))
}
