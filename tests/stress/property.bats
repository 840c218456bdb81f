#!/usr/bin/env bats
# Random models against a simple reference. "make stress" tries many more.

load ../helpers
load common

@test "random models are served as they were written" {
    need_fuse
    run -0 stress_tool random_model --models 60
    assert_contains "$output" '60 models'
}
