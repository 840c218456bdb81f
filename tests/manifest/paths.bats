#!/usr/bin/env bats
# A listed path that is absent, but can mean only one file, checks that file and says so.

load ../helpers

# list NAME FILE [NAME FILE]...: a SHA256SUMS that has each FILE of src under that NAME.
list() {
    while (($#)); do
        echo "$(sha256_of "src/$2")  $1"
        shift 2
    done >src/SHA256SUMS
}

# make_files FILE...
make_files() {
    local file
    for file; do
        mkdir -p "$(dirname "src/$file")"
        echo "$file" >"src/$file"
    done
}

@test "another letter case or Unicode form, in a file's name or a folder's" {
    make_files $'mod\xc3\xa8le.dat' Sub/README $'\xc3\x89t\xc3\xa9'
    list $'mode\xcc\x80le.dat' $'mod\xc3\xa8le.dat' sub/readme Sub/README $'e\xcc\x81te\xcc\x81' $'\xc3\x89t\xc3\xa9'
    flip_byte src/Sub/README 0
    mount_fs src mnt -o verify=require
    cmp {src,mnt/files}/$'mod\xc3\xa8le.dat'
    cmp {src,mnt/files}/$'\xc3\x89t\xc3\xa9'
    assert_open_eio mnt/files/Sub/README
    assert_problem mnt SHA256SUMS sub/readme Sub/README
    [ ! -e mnt/files/sub ]
}

@test "a JSON manifest and a seal have near matches too" {
    make_files Model.dat
    list Model.dat Model.dat
    weightfs seal src
    jq -n --arg sha256 "$(sha256_of src/Model.dat)" '{files: [{path: "MODEL.dat", $sha256}]}' >src/a.json
    mv src/Model.dat src/model.dat
    run -0 weightfs verify src
    assert_contains "$output" 'a.json: lists MODEL.dat' 'weightfs.seal: lists Model.dat' '2 verified'
}

@test "a path that could mean two files, or one that is listed in its own right, is missing" {
    make_files readme Readme other
    list README readme
    run -1 weightfs verify src
    assert_contains "$output" '0 verified' '1 missing'
    list other other OTHER readme
    run -1 weightfs verify src
    assert_contains "$output" '1 verified' '0 failed, 1 missing'
}

@test "a list that was written from a parent folder" {
    make_files a.dat sub/b.dat
    for parent in tiny/ ./org/tiny/ "tiny\\"; do
        list "${parent}a.dat" a.dat "${parent}sub/b.dat" sub/b.dat "${parent}gone.dat" a.dat
        run -1 weightfs verify src
        assert_contains "$output" '2 verified' '1 missing' ' gone.dat' 'before its paths'
    done
    list src/a.dat a.dat sibling/a.dat sub/b.dat
    run -1 weightfs verify src
    assert_contains "$output" '1 verified' '0 failed, 1 missing' sibling/a.dat
}

@test "a folder that is missing is not taken for a parent" {
    make_files config.json a.dat
    list a.dat a.dat vae/config.json a.dat
    run -1 weightfs verify src
    assert_contains "$output" vae/config.json '0 failed, 1 missing'
}

@test "a sidecar that was renamed with its file, or whose path was cut" {
    make_files model.dat
    for name in epoch_12.dat 'C:\downloads\mo...'; do
        echo "SHA256  $(sha256_of src/model.dat)  $name" >src/model.dat.sha256
        run -0 weightfs verify src
        assert_contains "$output" '1 verified' "lists $name"
    done
    flip_byte src/model.dat 0
    run -1 weightfs verify src
    assert_contains "$output" 'model.dat: digest mismatch'
}

@test "a list that only shares its stem with a file is not its sidecar" {
    make_files model.bin
    echo "$(printf %064d 1)  tokenizer.json" >src/model.sha256
    run -1 weightfs verify src
    assert_contains "$output" '0 failed, 1 missing'
    make_files vae/model.bin
    list /out/model.bin model.bin /out/vae/model.bin vae/model.bin
    mv src/SHA256SUMS src/model.sha256
    run -0 weightfs verify src
    assert_contains "$output" '2 verified'
}

@test "under trust, paths are exact" {
    make_files model.dat
    for line in 'DIGEST  Model.dat' 'DIGEST  tiny/model.dat' 'DIGEST  old.dat' 'DIGEST  01 model.dat' \
        'old model.dat: DIGEST'; do
        echo "${line/DIGEST/$(sha256_of src/model.dat)}" >model.dat.sha256
        run -1 weightfs verify src -o manifest=model.dat.sha256
        assert_contains "$output" '1 missing'
        run ! weightfs cat src files/model.dat -o manifest=model.dat.sha256
    done
}

@test "a name in another encoding is missing, and the cause is named" {
    make_files $'mod\xc3\xa8le.dat'
    list $'mod\xe8le.dat' $'mod\xc3\xa8le.dat'
    run -1 weightfs verify src
    assert_contains "$output" 'save the list as UTF-8'
}
