#!/usr/bin/env bats
# weightfs show. tests/interop/test_commands.py compares many more slices with NumPy's.

load ../helpers
load ../views

setup() {
    common_setup
    views_tool write src/model.safetensors "w f32 [2,3,4] $(seq -s ' ' 0 23)" 'a[0] f16 [2] 0.1 -inf' \
        'id u64 [] 18446744073709551615' 'z c64 [2] 1 -2 nan 0.5' 'long f32 [99,2000] 1 2 3'
}

@test "indices are NumPy's" {
    while IFS='|' read -r indices expected; do
        assert_json "$(weightfs show src "w[$indices]" --json)" '[.shape, .values]' "$expected"
    done <<'END'
1, 2, 3|[[], 23]
-1,0|[[4], [12, 13, 14, 15]]
..., -1|[[2, 3], [[3, 7, 11], [15, 19, 23]]]
0, 1:, ::-3|[[2, 2], [[7, 4], [11, 8]]]
0, ..., 1:99:2,|[[3, 2], [[1, 3], [5, 7], [9, 11]]]
1, 0, -9:-2|[[2], [12, 13]]
:, 2:1|[[2, 0, 4], [[], []]]
END
}

@test "a row is a line of the fewest digits that give the stored value" {
    assert_equal "$(weightfs show src 'w[:, :2, 2:]')" $'2 3\n6 7\n\n14 15\n18 19'
    assert_equal "$(weightfs show src 'a[0]')" '0.099975586 -inf'
    assert_equal "$(weightfs show src id)" 18446744073709551615
    assert_equal "$(weightfs show src z)" '1-2j nan+0.5j'
    assert_json "$(weightfs show src 'a[0][::-1]' --json)" . \
        '{"name": "a[0]", "dtype": "f16", "shape": [2], "values": ["-Infinity", 0.0999755859375]}'
}

@test "a wrong index is named, with the shape" {
    for indices in 2 0,0,-5 0,0,0,0 ::0 1.5 x '...,...' 0,,1 1:2:3:4 99999999999999999999; do
        run -2 weightfs show src "w[$indices]"
        assert_contains "$output" 'w, of shape [2,3,4]: '
    done
}

@test "a large result is abbreviated on a terminal, and whole in a pipe" {
    need_program script
    assert_equal "$(weightfs show src long | wc -lw | xargs)" '99 198000'
    script -qec 'weightfs show src long 2>/dev/null' /dev/null </dev/null | tr -d '\r' >screen
    assert_equal "$(wc -l <screen)" 8
    assert_equal "$(sed -n '2p;5p' screen | xargs)" '1 2 3 ... 3 1 2 ...'
}

@test "under a seal, it checks the blocks of the row alone" {
    weightfs seal src -o cache=none
    flip_byte src/model.safetensors $(($(stat -c %s src/model.safetensors) - 1))
    assert_equal "$(weightfs show src 'long[50, :3]')" '2 3 1'
    run -1 --separate-stderr weightfs show src 'long[-1]'
    assert_equal "$output" ''
}

@test "in a run, the checkpoint is named before the tensor or after the source" {
    run -2 weightfs show "$FIXTURES/average::step_9" steps
    assert_equal "$(weightfs show "$FIXTURES/average" step_2000/steps)" 2000
    assert_equal "$(weightfs show "$FIXTURES/average::step_3000" steps)" 3000
}
