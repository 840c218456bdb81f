#!/usr/bin/env bats
# One descriptor or mapping gives one version, and a deleted file's space is freed.

load ../helpers
load ../stress/common
load live

SIZE=4000000

for_each_basis() {
    for basis in none sums; do
        echo "basis: $basis"
        mkdir "$WORK/$basis"
        cd "$WORK/$basis" || return
        save src/model.safetensors a $SIZE
        tail -c $SIZE src/model.safetensors >old
        [ $basis = none ] || write_sums
        mount_fs src mnt -o cache=none
        "$1"
    done
}

# mapped_across COMMAND: maps the tensor, runs the command, and then prints the mapping.
mapped_across() {
    python3 - "$1" <<'PYTHON'
import mmap, subprocess, sys
with open("mnt/params/w.u8", "rb") as file:
    mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
assert mapping[0]
subprocess.run(sys.argv[1], shell=True, check=True)
subprocess.run("cat mnt/status.json; head -c 1 mnt/params/w.u8", shell=True, capture_output=True)
sys.stdout.buffer.write(mapping[:])
PYTHON
}

renamed_over() {
    exec 7<mnt/params/w.u8
    inode=$(stat -c %i mnt/params/w.u8)
    save new b $SIZE
    mv new src/model.safetensors
    rm -f src/SHA256SUMS
    wait_until serves mnt b
    cat mnt/params/w.u8 >/dev/null
    [ "$(stat -c %i mnt/params/w.u8)" != "$inode" ]
    cmp old - <&7
    exec 7<&-
}

rewritten() {
    exec 7<mnt/params/w.u8 8<mnt/files/model.safetensors
    save new b $SIZE
    keeping_times src/model.safetensors dd if=new of=src/model.safetensors conv=notrunc status=none
    assert_prefix_then_eio old <&7
    assert_fails_with 'Input/output error' cat <&8
    exec 7<&- 8<&-
}

touched() {
    mapped_across 'touch src/model.safetensors; chmod 640 src/model.safetensors' | cmp old -
}

deleted() {
    mapped_across 'rm src/model.safetensors; sleep 0.3' | cmp old -
}

@test "a file that is renamed over is a new inode, and its readers keep the old bytes" {
    for_each_basis renamed_over
}

@test "a file that is rewritten in place fails its readers, even with its times put back" {
    for_each_basis rewritten
}

@test "touching a file does not disturb those who have it mapped" {
    for_each_basis touched
}

@test "deleting a file does not disturb those who have it mapped" {
    for_each_basis deleted
}

@test "a claim still fails a new version that differs from it" {
    save src/model.safetensors a
    write_sums
    mount_fs src mnt
    serves mnt a
    save new b
    mv new src/model.safetensors
    assert_open_eio mnt/params/w.u8
    assert_state mnt model.safetensors failed mismatch
}

@test "a deleted checkpoint is let go once its last reader has closed it" {
    save src/held.safetensors a
    save src/read.safetensors b
    mount_fs src mnt
    exec 7<mnt/checkpoints/held/params/w.u8
    serves mnt/checkpoints/read b
    rm src/*
    wait_until not holds_open read.safetensors
    holds_open held.safetensors
    exec 7<&-
    wait_until not holds_open held.safetensors
}

@test "a download that is plainly unfinished is not hashed" {
    save whole a $SIZE
    mkdir backing
    cp whole backing/model.safetensors
    write_sums backing
    truncate -s 2000000 backing/model.safetensors
    exec 7>>backing/model.safetensors
    mount_fs backing mnt 7>&-
    for _ in 1 2 3; do
        assert_open_eio mnt/params/w.u8
        printf a >&7
    done
    assert_equal "$(sed -n 's/^rchar: //p' "/proc/$DAEMON_PID/io" | awk '{ print $1 < 2000000 }')" 1
    exec 7>&-
}

@test "a log that grows beside a checkpoint does not make a new version of it" {
    save src/model.safetensors a
    echo 1 >src/log.txt
    mount_fs src mnt
    exec 7<mnt/params/w.u8
    inode=$(stat -c %i mnt/params/w.u8)
    echo 2 >>src/log.txt
    echo '{}' >src/tokenizer.json
    wait_until test -e mnt/safetensors/tokenizer.json
    wait_until grep -q 2 mnt/safetensors/log.txt
    assert_equal "$(stat -c %i mnt/params/w.u8)" "$inode"
    exec 7<&-
}
