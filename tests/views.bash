# shellcheck shell=bash
# Shared by the tests of the computed views, stats and diff.

views_tool() {
    python3 "$TOP_DIR/tests/views.py" "$@"
}

# assert_views FOLDER FIXTURE: each view in FOLDER holds what the libraries computed, and no more.
assert_views() {
    local expected=$FIXTURES/views-expected/$2.tsv view
    for view in $(cut -f1 "$expected" | uniq); do
        views_tool list "$1" "$view" >listed.tsv
        awk -v view="$view" 'BEGIN { FS = OFS = "\t" }
            $1 == view { if (view == "f32" || view == "params") $4 = "-"; print }' "$expected" |
            sort | diff - <(sort listed.tsv) || fail "$1/$view differs from $2" || return
    done
    [ -n "${view:-}" ]
}

# assert_json TEXT FILTER EXPECTED: from 1.7 on, jq keeps a number's spelling until it computes.
assert_json() {
    local by_value='walk(if type == "number" then . * 1 else . end)'
    assert_equal "$(jq -cS "($2) | $by_value" <<<"$1")" "$(jq -cS "$by_value" <<<"$3")"
}

# entries FOLDER: its names, on one line.
entries() {
    (cd "$1" && LC_ALL=C && echo *)
}
