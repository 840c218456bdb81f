#!/usr/bin/env bats
# The short form of the load test. "make stress" runs it for ten minutes.

load ../helpers
load common

@test "64 threads get the right bytes, while memory and descriptors stay flat" {
    need_fuse
    options=(--seconds 3)
    ! sanitized || options+=(--any-memory)
    stress_tool load "${options[@]}"
}
