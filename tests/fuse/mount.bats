#!/usr/bin/env bats
# The daemon's manners: what any program may expect of a read-only filesystem.

load ../helpers

setup() {
    common_setup
    copy_example
}

BIAS=mnt/params/layer.0.bias.f32

@test "without -f it returns with the tree usable, and holds neither terminal nor folder" {
    mount_detached src mnt
    assert_example_served mnt
    for fd in 0 1 2; do
        assert_equal "$(readlink "/proc/$DAEMON_PID/fd/$fd")" /dev/null
    done
    assert_equal "$(readlink "/proc/$DAEMON_PID/cwd")" /
    unmount_fs mnt
    has_ended "$DAEMON_PID"
}

@test "with -f it stays, and ends with status 0 when unmounted" {
    mount_fs src mnt
    assert_example_served mnt
    unmount_fs mnt
    expect_daemon_exit 0
}

@test "SIGTERM, SIGINT and SIGHUP unmount it, with status 0" {
    for signal in TERM INT HUP; do
        mount_fs src mnt
        kill -"$signal" "$DAEMON_PID"
        expect_daemon_exit 0
        assert_equal "$(own_mounts)" ''
    done
}

@test "under nohup, SIGHUP leaves it mounted" {
    trap '' HUP
    mount_detached src mnt
    kill -HUP "$DAEMON_PID"
    assert_example_served mnt
    is_mounted mnt
}

@test "SIGTERM unmounts a detached daemon while a file is open" {
    mount_detached src mnt
    exec 8<"$BIAS"
    kill -TERM "$DAEMON_PID"
    wait_until has_ended "$DAEMON_PID"
    exec 8<&-
    assert_equal "$(own_mounts)" ''
}

@test "the mount table names the source and the type, and the mount is ro,nosuid,nodev" {
    mv src 'a model, with commas'
    mount_fs 'a model, with commas' 'the mount' -o rw,dev,suid
    assert_equal "$(findmnt -no FSTYPE 'the mount')" fuse.weightfs
    assert_equal "$(findmnt -no SOURCE 'the mount')" "$WORK/a model, with commas"
    assert_contains "$(findmnt -no VFS-OPTIONS 'the mount')" ro,nosuid,nodev
}

@test "every entry but latest is a 0755 directory or a 0644 file with one link and its own inode" {
    mount_fs src mnt
    assert_equal "$(find mnt ! -path mnt/latest -printf '%y %m\n' | sort -u)" $'d 755\nf 644'
    assert_equal "$(find mnt -type f -links +1)" ''
    assert_equal "$(find mnt -printf '%i\n' | sort | uniq -d)" ''
}

@test "every file is as long as stat says" {
    mount_fs src mnt
    while read -r size path; do
        assert_equal "$path $(dd if="$path" status=none | wc -c)" "$path $size"
    done < <(find mnt -type f -printf '%s %p\n')
}

@test "names that are not there give ENOENT" {
    mount_fs src mnt
    for path in nothing params/layer.0.bias params/layer.0.bias.f16 npy/.npy average dataset; do
        assert_fails_with 'No such file' stat "mnt/$path"
    done
}

@test "reads at and past the end are short, and seeking works" {
    mount_fs src mnt
    python3 - "$BIAS" <<'END'
import os, struct, sys
fd = os.open(sys.argv[1], os.O_RDONLY)
assert os.pread(fd, 100, 12) == struct.pack("<f", -0.25)
assert os.pread(fd, 100, 16) == os.pread(fd, 100, 1 << 40) == b""
assert os.lseek(fd, 0, os.SEEK_END) == 16
END
}

@test "mmap works shared and private, and a private write stays private" {
    mount_fs src mnt
    python3 - "$BIAS" <<'END'
import mmap, struct, sys
want = struct.pack("<4f", -1, -0.75, -0.5, -0.25)
with open(sys.argv[1], "rb") as file:
    shared = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ)
    private = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE)
assert shared[:] == private[:] == want
private[:4] = b"mine"
assert shared[:] == want
END
    assert_example_served mnt
}

@test "statfs shows a full filesystem that holds something" {
    mount_fs src mnt
    read -r blocks free files longest < <(stat -f -c '%b %a %c %l' mnt)
    ((blocks > 0 && free == 0 && files > 0 && longest == 255))
    assert_contains "$(df mnt)" "$WORK/src"
}

@test "every kind of write gives EROFS, and the source is left as it was" {
    before=$(find src -printf '%p %s %T@ %C@\n')
    mount_fs src mnt
    while read -ra command; do
        assert_fails_with 'Read-only file system' "${command[@]}"
    done <<END
touch mnt/new
touch $BIAS
mkdir mnt/params/new
rm -f mnt/files/config.json
mv $BIAS mnt/params/other
ln -s x mnt/link
chmod 600 $BIAS
truncate -s 0 $BIAS
dd if=/dev/zero of=$BIAS count=1 conv=notrunc
setfattr -n user.x -v y $BIAS
END
    assert_example_served mnt
    assert_equal "$(find src -printf '%p %s %T@ %C@\n')" "$before"
}

@test "xattrs give the facts of index.json, and the present state" {
    mount_fs src mnt
    file=mnt/params/embed.weight.f32
    assert_contains "$(getfattr -d $file)" 'shape="[16,4]"' 'state="pending"'
    for key in name dtype shape bytes source offset; do
        assert_equal "$(getfattr --only-values -n "user.weightfs.$key" $file)" \
            "$(jq -cr ".tensors[] | select(.name == \"embed.weight\").$key" mnt/index.json)"
    done
    cat $file >/dev/null
    assert_contains "$(getfattr -d $file)" 'state="verified"'
    assert_fails_with 'No such attribute' getfattr -n user.weightfs.nothing $file
}

@test "xattrs give the reason for a failure" {
    flip_byte src/model.safetensors 750
    mount_fs src mnt
    assert_open_eio "$BIAS"
    assert_contains "$(getfattr -d "$BIAS")" 'state="failed"' 'reason="' SHA256SUMS
}

@test "an xattr that does not fit its buffer gives ERANGE" {
    mount_fs src mnt
    python3 - "$BIAS" <<'END'
import ctypes, errno, sys
libc = ctypes.CDLL(None, use_errno=True)
path, room = sys.argv[1].encode(), ctypes.create_string_buffer(2)
assert libc.getxattr(path, b"user.weightfs.shape", None, 0) == len("[4]")
assert libc.getxattr(path, b"user.weightfs.shape", room, 2) == -1
assert ctypes.get_errno() == errno.ERANGE
assert libc.listxattr(path, room, 2) == -1 and ctypes.get_errno() == errno.ERANGE
END
}

@test "status.json is live and whole under cat, cp, tar and Python, also as it grows" {
    flip_byte src/model.safetensors 750
    mount_fs src mnt
    for state in pending failed; do
        cat mnt/status.json >by-cat.json
        cp mnt/status.json by-cp.json
        tar -cf - -C mnt status.json | tar -xOf - >by-tar.json
        python3 -c 'import shutil; shutil.copyfile("mnt/status.json", "by-shutil.json")'
        python3 -c 'import json; print(json.dumps(json.load(open("mnt/status.json"))))' >by-json.json
        for copy in by-*.json; do
            assert_equal "$(jq -r '.files[] | select(.path == "model.safetensors").state' "$copy")" $state
        done
        assert_open_eio "$BIAS"
    done
}

@test "status.json can be mapped, shared too, and each mapping is fresh" {
    [ "$(printf '6.6\n%s\n' "$(uname -r)" | sort -V | head -n 1)" = 6.6 ] ||
        skip "NOT TESTED: a shared mapping of it needs Linux 6.6"
    mount_fs src mnt
    for state in pending verified; do
        python3 - >mapped.json <<'END'
import mmap
with open("mnt/status.json", "rb") as file:
    print(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ)[:].decode())
END
        assert_equal "$(jq -r '.files[] | select(.path == "model.safetensors").state' mapped.json)" $state
        assert_example_served mnt
    done
}

@test "auto_unmount takes the mount of a killed daemon away" {
    mount_fs src mnt -o auto_unmount
    assert_example_served mnt
    kill -KILL "$DAEMON_PID"
    wait_until eval '! is_mounted mnt'
}

@test "it serves a descriptor that someone else has mounted" {
    need_root
    need_fuse
    mkdir mnt
    exec 8<>/dev/fuse
    mount --internal-only -t fuse -o fd=8,rootmode=40000,user_id=0,group_id=0 given mnt
    weightfs src /dev/fd/8 3>&-
    exec 8>&-
    assert_example_served mnt
}

@test "an open status.json is one snapshot" {
    mount_fs src mnt
    cat mnt/status.json >before
    exec 8<mnt/status.json
    dd bs=20 count=1 status=none <&8 >during
    assert_example_served mnt
    cat <&8 >>during
    exec 8<&-
    cmp before during
}

@test "tar and cp copy the whole mount" {
    mount_fs src mnt
    cp -R mnt copy
    mkdir untarred
    tar -cf all.tar -C mnt .
    tar -xf all.tar -C untarred
    diff -r -x status.json copy untarred
    assert_example_served copy
}

@test "a mount point that is missing or a file gives status 4" {
    need_fuse
    run -4 weightfs src nowhere
    assert_contains "$output" nowhere mkdir
    touch file
    run -4 weightfs src file
    assert_contains "$output" file directory
    assert_equal "$(own_mounts)" ''
}

@test "a mount point that would hide the source gives status 4" {
    need_fuse
    mkdir -p above/model/part
    cp src/* above/model/part
    ln -s above/model link
    for point in above above/model above/model/part link; do
        run -4 weightfs above/model $point
        assert_contains "$output" "$(realpath $point): "
        assert_equal "$(own_mounts)" ''
    done
}

@test "an empty folder inside the source is a good mount point" {
    mount_fs src src/mnt
    assert_example_served src/mnt
    [ ! -e src/mnt/files/mnt/params ]
    cp -R src/mnt copy
}

@test "mounting twice in one place gives status 4, and leaves the first mount" {
    mount_fs src mnt
    run -4 weightfs src mnt
    assert_contains "$output" 'fusermount3 -u'
    assert_equal "$(own_mounts)" "$WORK/mnt"
    assert_example_served mnt
}

@test "a stale mount gives status 4, and its remedy works" {
    mount_fs src mnt
    kill -KILL "$DAEMON_PID"
    expect_daemon_exit 137
    run -4 weightfs src mnt
    assert_contains "$output" 'fusermount3 -u'
    fusermount3 -u mnt
    mount_fs src mnt
    assert_example_served mnt
}
