#!/usr/bin/env bats
# cat and extract of a file that is large enough for several threads to share.

load ../helpers
load ../stress/common

setup() {
    common_setup
    mkdir large
    head -c 9000001 /dev/urandom >large/data
    write_sums large
}

@test "cat and extract write a large file in order, also to a reader that starts late" {
    weightfs cat large files/data files/data | { sleep 0.1 && cat; } >out
    cat large/data large/data | cmp - out
    weightfs extract large dest files/data
    cmp large/data dest/files/data
}

@test "cat of a large file writes nothing from beyond a block that fails" {
    cp large/data original
    mkfifo pipe
    weightfs cat large files/data >pipe 2>message 3>&- &
    # The first byte shows that the check has passed, and the full pipe holds cat well short of this.
    { dd bs=1 count=1 status=none && flip_byte large/data 8000000 && cat; } <pipe >out
    wait $! || status=$?
    assert_equal "$status" 1
    assert_contains "$(<message)" 'data: digest mismatch'
    [ "$(stat -c %s out)" -le 8000000 ]
    cmp -n "$(stat -c %s out)" out original
}

@test "a large file that cannot be written is reported once" {
    run -6 sh -c 'weightfs cat large files/data >/dev/full'
    assert_equal "$output" 'weightfs: standard output: cannot be written: No space left on device'
}
