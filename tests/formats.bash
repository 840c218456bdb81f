# shellcheck shell=bash
# Shared by the tests of the formats and of discovery.

# forge [CODE]: runs Python, by default from standard input, with the names of forge.py.
forge() {
    PYTHONPATH=$TOP_DIR/tests python3 -S -c "from forge import *"$'\n'"${1:-$(cat)}"
}

# assert_serves FIXTURE: mnt, a mount of src, has exactly the tensors that its library read.
assert_serves() {
    forge 'listing("src", "mnt")' >served
    sort served | diff - <(sort "$FIXTURES/expected/$1.tsv")
}

# assert_tensor FIXTURE NAME FILE: the file has the bytes that the library read for that tensor.
assert_tensor() {
    local expected
    expected=$(awk -F'\t' -v name="$2" '$2 == name { print $5 }' "$FIXTURES/expected/$1.tsv")
    assert_equal "$(sha256_of "$3")" "$expected"
}

# assert_lists FOLDER NAME...: the folder has exactly these entries.
assert_lists() {
    assert_equal "$(find "$1" -mindepth 1 -maxdepth 1 -printf '%f\n' | sort)" \
        "$(printf '%s\n' "${@:2}" | sort)"
}

# assert_holds FILE TEXT
assert_holds() {
    cmp "$1" <(printf %s "$2")
}

# assert_metadata FILTER JSON: of the main checkpoint under mnt.
assert_metadata() {
    assert_equal "$(jq -c ".metadata | $1" mnt/index.json)" "$2"
}

# lfs_pointer FILE
lfs_pointer() {
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 256\n' 0 >"$1"
}

# assert_refused SOURCE TEXT...: it holds no checkpoint, and the message has each TEXT.
assert_refused() {
    run -3 weightfs ls "$1"
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$output" "${@:2}"
}
