#!/usr/bin/env bats
# A mount follows its SOURCE: what appears, what goes, and what keeps its name.
# shellcheck disable=SC2016 # quoted scripts are expanded where they run

load ../helpers
load ../formats
load ../stress/common
load live

@test "checkpoints, files and manifests appear and go" {
    mkdir src
    run -3 weightfs src "$WORK"
    mount_fs src mnt -o allow_empty
    assert_lists mnt files status.json

    save src/run/step_1/model.safetensors a
    wait_until serves mnt/checkpoints/run/step_1 a
    wait_until serves mnt a
    echo notes >src/run/step_1/notes.txt
    wait_until test -e mnt/checkpoints/run/step_1/notes.txt
    assert_state mnt run/step_1/model.safetensors unhashed

    echo "$(printf '0%.0s' {1..64})  model.safetensors" >src/run/step_1/SHA256SUMS
    wait_until not serves mnt a
    assert_state mnt run/step_1/model.safetensors failed mismatch
    rm src/run/step_1/SHA256SUMS
    wait_until serves mnt a

    rm -r src/run
    wait_until is_absent mnt/checkpoints
    assert_lists mnt files status.json
    assert_equal "$(status_query mnt '.files | length')" 0
}

@test "polling finds what inotify cannot, and rescan=off finds nothing" {
    save backing/a.safetensors a
    mount_faulty backing src
    mount_fs src fixed -o rescan=off
    mount_fs src mnt -o rescan=0.2
    save backing/b.safetensors b
    wait_until serves mnt/checkpoints/b b
    assert_lists fixed/checkpoints a

    rm backing/a.safetensors
    wait_until is_absent mnt/checkpoints/a
    assert_lists fixed/checkpoints a
    assert_open_eio fixed/params/w.u8
    assert_state fixed a.safetensors missing
}

@test "a change to the target of a link is found by polling" {
    save elsewhere/model.safetensors a
    mkdir src
    ln -s ../elsewhere/model.safetensors src/
    mount_fs src mnt -o rescan=0.2
    save elsewhere/model.safetensors b 16
    wait_until eval '[ "$(stat -c %s mnt/params/w.u8)" = 16 ]'
}

@test "a name and the main place stay with their source, and a newcomer takes what is left" {
    save src/x/pytorch_model.safetensors a
    mount_fs src mnt
    save src/x/model.safetensors b
    save src/model.safetensors c
    wait_until serves mnt/checkpoints/x/model b
    wait_until serves mnt/checkpoints/model c
    serves mnt/checkpoints/x a
    serves mnt a

    save new d
    mv new src/x/pytorch_model.safetensors
    wait_until serves mnt/checkpoints/x d
    wait_until serves mnt d

    rm src/x/pytorch_model.safetensors
    wait_until serves mnt c
    serves mnt/checkpoints/x/model b
}

@test "shards keep their folder's name when their index arrives" {
    make_model shards whole
    mkdir -p src/step
    mount_fs src mnt -o allow_empty
    cp whole/model-00001-of-00003.safetensors src/step
    wait_until test -e mnt/checkpoints/step/params/first.f32
    assert_served mnt/checkpoints/step/params first
    assert_open_eio mnt/checkpoints/step/safetensors/model.safetensors
    is_absent mnt/latest

    cp whole/* src/step
    wait_until is_latest step
    wait_until test -e mnt/latest/params/last.f32
    assert_served mnt/latest/params
    assert_lists mnt/checkpoints step
    assert_no_problems mnt
}

@test "latest is the whole checkpoint that was modified last, and not one inside another" {
    for step in 9 10 11; do
        save src/step_$step/model.safetensors a
    done
    save src/step_9/optimizer.safetensors o
    touch -d 2020-01-01 src/step_{9,10}/model.safetensors
    touch -d 2019-01-01 src/step_11/model.safetensors
    mount_fs src mnt
    is_latest step_10

    save whole b 100000
    mkdir src/step_12
    save src/step_12/optimizer.safetensors o
    head -c 50000 whole >src/step_12/model.safetensors
    wait_until test -e mnt/checkpoints/step_12/params/w.u8
    assert_open_eio mnt/checkpoints/step_12/params/w.u8
    is_latest step_10
    tail -c +50001 whole >>src/step_12/model.safetensors
    wait_until is_latest step_12
    wait_until serves mnt/latest b
    assert_equal "$(weightfs cat src latest/params/w.u8 | head -c 3)" bbb

    mount_fs src/step_12/model.safetensors single
    is_absent single/latest
}

@test "a file that has its full size but is still being filled is not served" {
    save whole a 100000
    mkdir src
    mount_fs src mnt -o allow_empty
    exec 7<>src/model.safetensors
    head -c 1000 whole >&7
    truncate -r whole src/model.safetensors
    wait_until test -e mnt/params/w.u8
    assert_open_eio mnt/params/w.u8
    is_absent mnt/latest

    tail -c +1001 whole >&7
    exec 7>&-
    wait_until is_latest model
    tail -c 100000 whole | cmp - mnt/params/w.u8
}

@test "a rolling mean follows the run, and an open descriptor keeps its members" {
    forge <<'PYTHON'
for step in range(1, 5):
    safetensors(f"step_{step}.safetensors", [("w", "F32", [1], 0, 4)], struct.pack("<f", step * 10))
PYTHON
    mkdir src
    mv step_[12].safetensors src
    mount_fs src mnt -o 'average=step_*,last=2'
    exec 7<mnt/average/params/w.f32
    mv step_[34].safetensors src
    rm src/step_1.safetensors
    wait_until eval '[ "$(od -An -f mnt/average/params/w.f32 | xargs)" = 35 ]'
    assert_equal "$(od -An -f <&7 | xargs)" 15
    exec 7<&-
}

@test "nothing that arrives later is served unless the trusted manifest vouches for it" {
    save src/a.safetensors a
    save late.safetensors b
    cp late.safetensors src/b.safetensors
    write_sums
    rm src/b.safetensors
    mount_fs src mnt -o "pin=sha256:$(sha256_of src/SHA256SUMS)"

    save src/c.safetensors c
    cp late.safetensors src/b.safetensors
    rm src/SHA256SUMS
    write_sums
    wait_until serves mnt/checkpoints/b b
    wait_until test -e mnt/checkpoints/c/params/w.u8
    assert_open_eio mnt/checkpoints/c/params/w.u8
    serves mnt/checkpoints/a a
}

@test "a hung rescan holds up no other change, no reader and no unmount" {
    save backing/model.safetensors a
    mount_faulty backing slow
    save src/near.safetensors b
    ln -s ../slow src/far
    mount_fs src mnt -o rescan=0.5
    stall_source
    wait_until daemon_waits_for_source

    save src/new.safetensors c
    wait_until serves mnt/checkpoints/new c
    serves mnt/checkpoints/near b
    assert_state mnt new.safetensors unhashed
    kill -TERM "$DAEMON_PID"
    expect_daemon_exit 0
    kill -CONT "$FAULTY_PID"
}

@test "an overflow of inotify's queue is said, and loses nothing" {
    save src/a.safetensors a
    mount_fs src mnt -o rescan=3600
    echo >src/probe
    wait_until test -e mnt/files/probe
    kill -STOP "$DAEMON_PID"
    python3 - "$(</proc/sys/fs/inotify/max_queued_events)" <<'PYTHON'
import os, sys
for count in range(int(sys.argv[1]) + 1):
    os.utime(["src/probe", "src/a.safetensors"][count % 2])
PYTHON
    save src/b.safetensors b
    kill -CONT "$DAEMON_PID"
    wait_until serves mnt/checkpoints/b b
    assert_logged overflowed
}

@test "without inotify's watches, changes are polled for, and that is said" {
    need_root
    need_fuse
    unshare --user --map-root-user --mount true || cannot_run "it needs a user namespace"
    save src/a.safetensors a
    save late.safetensors b
    mkdir mnt
    # The limit is this namespace's own.
    run -0 unshare --user --map-root-user --mount bash -ec '
        echo 0 >/proc/sys/user/max_inotify_watches
        weightfs -f src mnt -o rescan=0.1,cache=none &
        until [ -e mnt/status.json ]; do kill -0 $!; sleep 0.01; done
        mv late.safetensors src
        until cat mnt/checkpoints/late/params/w.u8 2>/dev/null; do sleep 0.05; done
        kill $!
        wait'
    assert_contains "$output" bbbbbbbb max_user_watches
}

@test "random changes under readers give one version or an error, and end as a fresh mount" {
    need_fuse
    stress_tool churn --seconds 6 --readers 8
}

@test "and so they do while their headers are being dropped" {
    need_fuse
    stress_tool churn --seconds 3 --readers 4 --evict
}

@test "latest leaves a checkpoint once that has failed its digest" {
    make_model plain src/step_1
    make_model plain src/step_2
    write_sums src/step_2
    damage_tensor src/step_2/model.safetensors middle
    mount_fs src mnt
    assert_equal "$(readlink mnt/latest)" checkpoints/step_2
    assert_open_eio mnt/latest/params/first.f32
    WAIT_TIMEOUT=5 wait_until cmp -s want/first.f32 mnt/latest/params/first.f32
}
