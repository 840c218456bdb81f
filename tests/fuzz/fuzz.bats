#!/usr/bin/env bats
# Replays the fuzzers' seeds and past findings. "make fuzz" looks for new ones.

load ../helpers

@test "every fuzz target survives its seeds and findings, and reads tensors through them" {
    python3 "$TOP_DIR/tests/fuzz/fuzz.py" replay --build "$BUILD_DIR"
}
