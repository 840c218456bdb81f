#!/usr/bin/env bats
# Manifests and lists as people save them: see stress/variants.py.

load ../helpers
load ../stress/common

setup() {
    common_setup
    need_fuse
}

@test "variations of a shard index" {
    stress_tool variants shard-index
}

@test "variations of a release manifest" {
    stress_tool variants release-manifest
}

@test "variations of a file manifest" {
    stress_tool variants file-manifest
}

@test "variations of an averaging record" {
    stress_tool variants averaging-record
}

@test "variations of a dataset-cache manifest" {
    stress_tool variants dataset-cache
}

@test "variations of a checksum list" {
    stress_tool variants gnu-list bsd-list
}
