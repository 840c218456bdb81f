#!/usr/bin/env bats
# weightfs as an administrator meets it: mount(8), fstab, systemd, a sidecar, and no FUSE.
# shellcheck disable=SC2016 # quoted scripts are expanded where they run

load ../helpers
load ../system
load ../stress/common

setup() {
    common_setup
    need_namespaces
    copy_example
    mkdir mnt
}

# as_administrator <SCRIPT: the script stops at its first failure, and may use the assertions.
as_administrator() {
    export STRANGER
    export -f as_stranger pause assert_contains assert_equal assert_example_served assert_fails_with \
        fail wait_until
    in_private_system bash -euc "$(cat)"
}

# unit_line KEY: that command of the systemd unit, whose ${NAME}s the shell expands in the same way.
unit_line() {
    sed -n "s|@bindir@|/usr/local/bin|; s/^$1=-\?//p" "$TOP_DIR/contrib/systemd/weightfs@.service.in"
}

@test "mount -t fuse.weightfs passes options on, and umount ends it" {
    as_administrator <<'END'
mount -t fuse.weightfs "$WORK/src" mnt -o views=params,noatime,noexec
assert_example_served mnt
[ ! -e mnt/npy ]
assert_contains "$(findmnt -no VFS-OPTIONS mnt)" ro,nosuid,nodev,noexec
umount mnt
[ -z "$(ls mnt)" ]
END
}

@test "an fstab line works, and mount -a mounts it only once" {
    echo "$WORK/src $WORK/mnt fuse.weightfs" \
        "defaults,allow_other,verify=require,nofail,_netdev,x-systemd.automount 0 0" >fstab
    as_administrator <<'END'
mount -a -T fstab
mount -a -T fstab
assert_equal "$(grep -c " $WORK/mnt " /proc/mounts)" 1
as_stranger bash -ec 'assert_example_served mnt'
END
}

@test "mount(8) shows weightfs's own message when it fails" {
    as_administrator <<'END'
assert_fails_with 'did you mean' mount -t fuse.weightfs "$WORK/src" mnt -o verfy=off
assert_fails_with nowhere mount -t fuse.weightfs "$WORK/nowhere" mnt
END
}

@test "the systemd unit passes systemd-analyze verify" {
    need_program systemd-analyze
    sed 's|@bindir@|/usr/local/bin|' "$TOP_DIR/contrib/systemd/weightfs@.service.in" >weightfs@.service
    run -0 in_private_system systemd-analyze verify --man=no ./weightfs@model.service
    assert_equal "$output" ''
}

@test "the unit's commands signal readiness once the tree is usable, and clear up after a crash" {
    export SOURCE=$WORK/src MOUNTPOINT=$WORK/new/mnt OPTIONS=allow_other NOTIFY_SOCKET=$WORK/notify
    in_private_system python3 - "$(unit_line ExecStartPre)" "$(unit_line ExecStart)" \
        "$(unit_line ExecStopPost)" <<'END'
import os, signal, socket, subprocess, sys
before, start, after = sys.argv[1:]
point = os.environ["MOUNTPOINT"]
manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
manager.bind(os.environ["NOTIFY_SOCKET"])
manager.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
manager.settimeout(30)
for ending, status in [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)]:
    subprocess.run(before, shell=True, check=True)
    daemon = subprocess.Popen("exec " + start, shell=True)
    message, [(_, _, sender)], _, _ = manager.recvmsg(4096, 64)
    assert b"READY=1" in message.split(), message
    assert int.from_bytes(sender[:4], sys.byteorder) == daemon.pid, "systemd hears only the main pid"
    assert "params" in os.listdir(point)
    daemon.send_signal(ending)
    assert daemon.wait() == status
    subprocess.run(after, shell=True)
    assert os.listdir(point) == []
END
}

@test "a detached daemon tells syslog why an open failed" {
    flip_byte src/model.safetensors 750
    in_private_system python3 - <<'END'
import socket, subprocess
syslog = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
syslog.bind("/dev/log")
syslog.settimeout(30)
subprocess.run("weightfs src mnt && ! cat mnt/params/layer.0.bias.f32", shell=True, check=True)
while b"model.safetensors" not in (line := syslog.recv(4096)):
    pass
assert b"weightfs" in line and b"SHA256SUMS" in line, line
END
}

@test "the sidecar's command needs no home, and its mount reaches a user in another namespace" {
    PIN=$(weightfs seal src | grep -oP 'pin=\Ksha256:\w+')
    COMMAND=$(sed -n '/- >-/,/env:/{//!p}' "$TOP_DIR/contrib/container/sidecar.yaml" | tr -d '\n' |
        sed "s| /shared/| $WORK/shared/|g; s|=/cache/|=$WORK/cache/|")
    python3 "$TOP_DIR/tests/remote/server.py" src "$STATE" 3>&- &
    disown
    wait_until test -e "$STATE/url"
    S3=$(<"$STATE/url")
    export PIN COMMAND S3
    as_administrator <<'END'
mkdir shared
mount -t tmpfs -o mode=755 --make-shared none shared
unshare --mount --propagation slave bash -ec 'touch started; wait_until test -e shared/model/params
    as_stranger bash -ec "assert_example_served shared/model"' &
application=$!
wait_until test -e started
env -i PATH="$PATH" PIN="$PIN" SOURCE=s3://bucket/model AWS_ENDPOINT_URL="$S3" \
    AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_CONFIG_FILE=/dev/null \
    unshare --mount --propagation unchanged sh -c "$COMMAND" &
wait $application
kill $!
wait $!
[ -z "$(ls shared/model)" ]
END
}

@test "without /dev/fuse, mount gives status 4 and the remedy, and the other commands work" {
    run -4 in_private_system bash -c 'rm /dev/fuse && weightfs src mnt'
    assert_contains "$output" /dev/fuse 'modprobe fuse' '--device /dev/fuse'
    in_private_system bash -c 'rm /dev/fuse && weightfs verify src && weightfs extract src out'
    assert_example_served out
}

@test "a user who may not open /dev/fuse gets status 4 and the remedy" {
    chown "$STRANGER" mnt
    run -4 as_administrator <<<'chmod 600 /dev/fuse && as_stranger weightfs src mnt -o cache=none'
    assert_contains "${output,,}" /dev/fuse permission root
}

@test "a container without the right to mount gets status 4 and the remedy" {
    run -4 in_private_system setpriv --bounding-set -sys_admin weightfs src mnt
    assert_contains "$output" SYS_ADMIN
}
