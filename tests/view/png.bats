#!/usr/bin/env bats
# The png/ view.

load ../helpers
load ../stress/common
load ../views

WHITE='[255,255,255]' RED='[170,0,20]' BLUE='[0,60,170]' GREEN='[0,230,0]'

# picture NAME: its pixels, as JSON.
picture() {
    weightfs cat src "png/$1.png" >picture.png
    views_tool pixels picture.png
}

@test "zero is white, the signs differ in hue, and NaN and infinity have their own colour" {
    views_tool write src/model.safetensors 'w f32 [2,3] 0 8 -8 nan -inf 2' 'zeros i8 [2] 0' \
        'huge f64 [] 1e300'
    assert_json "$(picture w)" .rows "[[$WHITE,$RED,$BLUE],[$GREEN,$GREEN,[213,127,137]]]"
    assert_json "$(picture zeros)" .rows "[[$WHITE],[$WHITE]]"
    assert_json "$(picture huge)" .rows "[[$RED]]"
}

@test "a large tensor is 512 pixels a side, and a lone outlier or NaN keeps its pixel" {
    views_tool write src/model.safetensors 'w f16 [1001,30,41] 0'
    python3 - <<'PY'
import struct
with open("src/model.safetensors", "r+b") as file:
    for row, column, value in (0, 1, -9), (0, 2, 5), (500, 615, "nan"), (501, 616, 1), (1000, 1229, 9):
        file.seek(2 * (row * 1230 + column - 1001 * 1230), 2)
        file.write(struct.pack("<e", float(value)))
PY
    assert_json "$(picture w)" "[.width, .height, .rows[0][0], .rows[255][256], .rows[511][511],
        ([.rows[][] | select(. != $WHITE)] | length)]" "[512, 512, $BLUE, $GREEN, $RED, 4]"
}

@test "a mount shows the same pictures if views= asks, and knows their sizes without a read" {
    copy_fixture views-gguf
    write_sums
    mount_fs src plain
    [ ! -e plain/png ]
    mount_fs src mnt -o views=png,cache=none
    find mnt/png -type f -printf '%s %P\n' >sizes
    assert_json "$(<mnt/status.json)" '.files[] | select(.path == "model.gguf").state' '"pending"'
    weightfs extract src out png
    diff -r mnt/png out/png
    assert_equal "$(find out/png -type f -printf '%s %P\n' | sort)" "$(sort sizes)"
    assert_equal "$(wc -l <sizes)" "$(weightfs ls src --json | jq '.tensors | length')"
}

@test "empty and complex tensors have no picture, and a damaged one gives none" {
    views_tool write src/model.safetensors 'empty f32 [0,3]' 'z c64 [1] 1 2' 'w f32 [64] 1'
    write_sums
    weightfs extract src out png status.json
    assert_equal "$(entries out/png)" w.png
    assert_json "$(<out/status.json)" .problems '[]'
    flip_byte src/model.safetensors $(($(stat -c %s src/model.safetensors) - 1))
    run -1 sh -c 'weightfs cat src png/w.png >picture.png'
    [ ! -s picture.png ]
}
