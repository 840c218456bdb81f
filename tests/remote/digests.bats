#!/usr/bin/env bats
# What the Hub's ids say of a file, over hf:// and in its client's cache.

load ../helpers
load remote

MODEL=hf://test/model
REPO=models--test--model

# download: src as the Hub's client keeps it, in REPO and as a local_dir in "local". Sets SNAPSHOT.
download() {
    local commit name etag
    commit=$(drive $MODEL root | grep -oP '@\K\w+')
    SNAPSHOT=$REPO/snapshots/$commit
    mkdir -p $REPO/{blobs,refs,trees} "$SNAPSHOT" local/.cache/huggingface/{download,trees}
    printf %s "$commit" >$REPO/refs/main
    "$PYTHON" -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())' \
        "$URL/api/models/test/model/tree/$commit" >rows
    jq '{format_version: 1, files: map({key: .path, value: ({size, blob_id: .oid, xet_hash: .xetHash,
        lfs_sha256: .lfs.oid, lfs_size: .lfs.size} | del(..|nulls))}) | from_entries}' rows |
        tee "$REPO/trees/$commit.json" >"local/.cache/huggingface/trees/$commit.json"
    while read -r name etag; do
        cp "src/$name" "$REPO/blobs/$etag"
        ln -s "../../blobs/$etag" "$SNAPSHOT/$name"
        cp "src/$name" local
        printf '%s\n' "$commit" "$etag" 1 >"local/.cache/huggingface/download/$name.metadata"
    done < <(jq -r '.[] | "\(.path) \(.lfs.oid // .xetHash // .oid)"' rows)
}

# states SOURCE: those of config.json and data.bin, after a verify that must succeed.
states() {
    weightfs verify "$1" --json >report
    jq -r '[.files[] | select(.path | test("(config.json|data.bin)$")) | .state] | join(" ")' report
}

offline() {
    HF_HUB_OFFLINE=1 HF_HUB_CACHE=$WORK XDG_CACHE_HOME=$WORK/empty "$@"
}

@test "a file that has only a Xet hash is unhashed, wherever that hash stands" {
    fault xet-only
    download
    for source in $MODEL $REPO "$SNAPSHOT" local; do
        assert_equal "$(states "$source")" 'verified unhashed'
    done
    assert_equal "$(offline states $MODEL)" 'verified unhashed'
}

@test "a repository in git's SHA-256 format is checked, with or without the client's list" {
    fault git-sha256
    download
    for _ in with without; do
        for source in $MODEL $REPO "$SNAPSHOT" local; do
            assert_equal "$(states "$source")" 'verified verified'
        done
        assert_equal "$(offline states $MODEL)" 'verified verified'
        rm -rf $REPO/trees local/.cache/huggingface/trees
    done
    assert_equal "$(HF_HUB_OFFLINE=1 states $MODEL)" 'verified verified'
    flip_byte "$SNAPSHOT/config.json" 3
    flip_byte "$SNAPSHOT/data.bin" 3
    run -1 weightfs verify "$SNAPSHOT"
    assert_contains "$output" 'config.json: digest mismatch' 'data.bin: digest mismatch'
}

@test "a list that only another user may read does not fail a shared cache" {
    need_root
    download
    chown 65534 $REPO/trees/*
    chmod 600 $REPO/trees/*
    for source in $REPO "$SNAPSHOT"; do
        run -0 setpriv --bounding-set -dac_override,-dac_read_search "$WEIGHTFS" verify "$source"
        assert_contains "$output" 'belongs to another user'
    done
}

@test "a signature that came from another model fails nothing, unless it is asked for" {
    need_program openssl
    serve --page 9
    openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out private.pem
    openssl pkey -in private.pem -pubout -out public.pem
    for changed in data.bin config.json; do
        echo gone >src/README.md
        "$PYTHON" "$TOP_DIR/tests/manifest/sign.py" src src/model.sig private.pem
        rm -rf src/README.md $REPO local
        flip_byte src/$changed 17
        download
        for source in $MODEL "$SNAPSHOT" local; do
            assert_equal "$(states "$source")" 'verified verified'
            assert_contains "$(jq -c .problems report)" model.sig "the Hub's $changed"
            run -1 weightfs verify "$source" -o key=public.pem
        done
        run -1 weightfs verify src
    done
}
