# shellcheck shell=bash
# Shared by the tests of derived checkpoints.

tensors_tool() {
    python3 -S "$TOP_DIR/tests/derive/tensors.py" "$@"
}

# assert_close FOLDER FIXTURE: FOLDER has the tensors that the fixture's library computed.
assert_close() {
    tensors_tool close "$1" "$FIXTURES/$2.f32"
}

# floats FILE: its float32 values, on one line.
floats() {
    od -An -v -f "$1" | xargs
}
