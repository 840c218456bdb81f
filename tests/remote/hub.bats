#!/usr/bin/env bats
# hf:// sources: names, listings, tokens, and working offline.
# shellcheck disable=SC2030,SC2031 # each test sets its own variables

load ../helpers
load remote

MODEL=hf://test/model

# cached_snapshot: src as the Hub's own client keeps it. Sets COMMIT and REPO.
cached_snapshot() {
    local name digest
    COMMIT=$(drive $MODEL root | grep -oP '@\K\w+')
    REPO=$XDG_CACHE_HOME/huggingface/hub/models--test--model
    mkdir -p "$REPO"/{blobs,refs,snapshots/"$COMMIT"}
    printf %s "$COMMIT" >"$REPO/refs/main"
    while read -r name _ digest _; do
        cp "src/$name" "$REPO/blobs/${digest#*:}"
        ln -s "../../blobs/${digest#*:}" "$REPO/snapshots/$COMMIT/$name"
    done < <(drive $MODEL list)
    rm -r "$CACHE"
    forget_requests
}

@test "a paged listing gives each file's digest, and identities that last from mount to mount" {
    mkdir -p 'src/a b/é'
    cp src/data.bin 'src/a b/é/100% #1?.bin'
    : >src/empty.txt
    run -0 drive $MODEL list
    assert_equal "${#lines[@]}" 4
    assert_contains "$output" $'data.bin\t3000001\tsha256:'"$(sha256_of src/data.bin)" \
        "git-sha1:$({ printf 'blob 23\0' && cat src/config.json; } | sha1sum | cut -c-40)"
    assert_equal "$(cut -f4 <<<"$output" | sort -u | wc -l)" 4
    assert_equal "$(drive $MODEL list)" "$output"
    assert_equal "$(bytes_sent)" 0
    for name in 'a b/é/100% #1?.bin' empty.txt config.json; do
        assert_fetches $MODEL "$name"
    done
    assert_equal "$(drive "$MODEL/a b/" list | cut -f1)" 'é/100% #1?.bin'
    drive "$MODEL/a b/é/100% #1?.bin" root | grep -qxE 'hf://test/model@\w{40}/a b/é 100% #1\?.bin'
}

@test "revisions are read as the Hub's client reads them, and malformed names are refused" {
    root=$(drive $MODEL root)
    for url in $MODEL@refs/pr/1 $MODEL@a%2Fb/ HF://models/test/model "${root% *}"; do
        assert_equal "$(drive "$url" root)" "$root"
    done
    assert_fails_with 'no branch, tag or commit "v9"' drive $MODEL@v9
    assert_fails_with 'no file or folder "x/y"' drive $MODEL/x/y
    forget_requests
    for url in hf://gpt2 $MODEL@ $MODEL//x $MODEL/../x $MODEL@..%2Fx hf://a--b/c 'hf://a/b?c'; do
        assert_fails_with 'write hf://OWNER/REPO' drive "$url"
    done
    assert_equal "$(requests .)" 0
}

@test "the token goes to the Hub alone, and each refusal names its remedy" {
    echo hf_right >"$SERVER/token"
    assert_fails_with 'does not exist, or is private; check its name, or run "hf auth' drive $MODEL
    HF_TOKEN=hf_wrong run -1 drive $MODEL
    assert_contains "$output" 'the token is wrong'
    assert_lacks "$output" hf_wrong
    HF_TOKEN=$'hf_right\r\nX: y' assert_fails_with 'holds a character' drive $MODEL

    export HF_HOME=$WORK/hf
    mkdir hf
    echo ' hf_right ' >hf/token
    HF_HUB_DISABLE_IMPLICIT_TOKEN=1 assert_fails_with 'or is private' drive $MODEL
    assert_fails_with 'and that the token may read it' drive hf://test/other
    fault gated
    assert_fails_with 'gated; accept its terms' drive $MODEL cat data.bin
    fault none
    assert_fetches $MODEL
    assert_fetches $MODEL config.json
    assert_equal "$(requests '^cdn.*Bearer')" 0

    cp src/config.json src/third.json
    forget_requests
    fault foreign-page
    run -1 drive $MODEL
    assert_equal "$(requests '^tree.*cursor.* - - -$')" 1
}

@test "an address from the browser is its hf:// form, and is sent the token" {
    mkdir 'src/a b'
    cp src/data.bin 'src/a b/c.bin'
    echo hf_right >"$SERVER/token"
    export HF_TOKEN=hf_right
    # The second goes to HF_ENDPOINT as well, and the proxy would refuse it otherwise.
    for page in "$URL/test/model" https://huggingface.co/test/model; do
        assert_equal "$(drive "$page" root)" "$(drive $MODEL root)"
        assert_equal "$(drive "$page/tree/refs%2Fpr%2F1/a%20b/" root)" "$(drive "$MODEL/a b" root)"
        for tail in blob/main/data.bin 'resolve/refs/pr/1/data.bin?download=true'; do
            assert_equal "$(drive "$page/$tail" root list)" "$(drive $MODEL/data.bin root list)"
        done
    done
}

@test "HF_PROFILE picks a stored login, before any other" {
    export HF_HOME=$WORK HF_TOKEN=hf_home HF_PROFILE=work
    echo hf_work >"$SERVER/token"
    printf '[oauth-%s]\nhf_token = hf_%s\n' work work home home >stored_tokens
    assert_fetches $MODEL config.json
    HF_PROFILE=play assert_fails_with 'HF_PROFILE names "play"' drive $MODEL
}

@test "a login that is renewed during a mount is picked up" {
    export HF_TOKEN_PATH=token
    echo old | tee token >"$SERVER/token"
    drive $MODEL shell "echo new | tee token >$SERVER/token" cat data.bin | cmp - src/data.bin
}

@test "a file is resolved once, without Range, and once more when its URL has expired" {
    assert_fetches $MODEL
    assert_equal "$(requests '^resolve')/$(requests '^resolve HEAD \S+ - ')" 1/1
    rm -r "$CACHE"
    forget_requests
    fault expire 1
    assert_fetches $MODEL
    assert_equal "$(requests '^resolve')" 2
    fault expire-oddly 1
    CACHE=none assert_fetches $MODEL
    fault expire
    CACHE=none run -1 drive $MODEL read data.bin 0 1
    assert_contains "$output" 'EIO: 127.0.0.2 refuses access'
    assert_lacks "$output" Signature
}

@test "a rate limit is waited out, unless that would take too long" {
    fault rate-limit 1
    run -0 drive $MODEL root
    assert_contains "$output" 'note: waiting 1 s: the rate limit' 'set HF_TOKEN'
    fault throttle 1
    drive $MODEL root
    fault egress
    assert_fails_with 'download allowance at 127.0.0.1 is used up (1 TB of 1)' drive $MODEL cat data.bin
    fault long-rate-limit
    CACHE=none assert_fails_with 'was told to wait 3600 s: the rate limit' drive $MODEL
}

@test "a listing cannot leave the root, claim a false digest, or go on for ever" {
    serve --page 10
    row() { printf '{"type": "file", "path": "%s", "size": 1%s}' "$@"; }
    echo "[$(row ../up), $(row /etc/x), $(row a), $(row a/b), $(row "$(printf %0300d 0)"),
        $(row c ", \"oid\": \"$(printf %040d 1)\", \"lfs\": {\"oid\": \"***\"}")]" >"$SERVER/canned"
    run -0 --separate-stderr drive $MODEL list
    assert_equal "$(cut -f-3 <<<"$output" | sort | xargs)" 'a/b 1 - c 1 -'
    assert_contains "${stderr:?}" 'left out 4 of its files'
    echo '[{"type": "file", "path": "a", "size": -1}]' >"$SERVER/canned"
    assert_fails_with 'gives no size for a' drive $MODEL
    echo '<html>Log in</html>' >"$SERVER/canned"
    assert_fails_with 'not a JSON array' drive $MODEL
    rm "$SERVER/canned"
    fault endless
    assert_fails_with 'a listing that does not end' drive $MODEL
}

@test "a file in the Hub's own cache is read from there, until it fails its check" {
    cached_snapshot
    assert_fetches $MODEL
    assert_equal "$(drive $MODEL whole data.bin)/$(bytes_sent)" whole/0
    flip_byte "$REPO/snapshots/$COMMIT/data.bin" 7
    drive $MODEL forget data.bin cat data.bin | cmp - <(echo again && cat src/data.bin)
}

@test "offline, a snapshot or an earlier mount serves, and no request is made" {
    cached_snapshot
    export HF_HUB_OFFLINE=1
    assert_fetches $MODEL
    assert_contains "$(drive $MODEL/data.bin root list)" "@$COMMIT data.bin" "$(sha256_of src/data.bin)"
    assert_fails_with 'HF_HUB_OFFLINE forbids' drive $MODEL@refs/pr/1
    assert_equal "$(requests .)" 0

    rm -r "$REPO"
    HF_HUB_OFFLINE=0 assert_fetches $MODEL
    forget_requests
    assert_fetches "$MODEL@$COMMIT"
    assert_fails_with 'EIO: is not in the cache, and HF_HUB_OFFLINE' drive $MODEL cat config.json
    assert_equal "$(requests .)" 0
}

@test "when the Hub is out of reach the cache serves, but not when it refuses" {
    assert_fetches $MODEL
    echo secret >"$SERVER/token"
    assert_fails_with 'or is private' drive $MODEL
    stop_serving
    export WEIGHTFS_RETRIES=0
    assert_fetches $MODEL 2>notes
    assert_contains "$(<notes)" 'from the cache: cannot reach 127.0.0.1'
    CACHE=none assert_fails_with 'EIO: cannot reach 127.0.0.1' drive $MODEL
}
