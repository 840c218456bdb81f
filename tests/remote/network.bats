#!/usr/bin/env bats
# Whatever a server or the network does, a read gives the right bytes or fails.
# shellcheck disable=SC2030,SC2031 # each test sets its own variables

load ../helpers
load remote

@test "a plain URL gives its file, and its neighbours by name" {
    cp src/data.bin 'src/a b.bin'
    : >src/empty
    url="http://me:secret@${URL#*//}/web/a b.bin?key=secret#part"
    run -0 drive "$url" root list stat config.json stat none stat empty
    assert_equal "$(cut -f1,2 <<<"$output" | xargs)" \
        "$URL/web a b.bin a b.bin 3000001 file 23 absent 0 file 0"
    assert_fetches "$url" 'a b.bin'
    assert_equal "$(requests 'config.json.*key=')/$(requests '^web.* - -$')" 0/0
    assert_fails_with 'names no file' drive "$URL/web/"
    assert_fails_with 'ENOENT: 127.0.0.1 does not have it' drive "$URL/web/none"
    assert_fails_with 'EINVAL: ends before' drive "$URL/web/empty" read empty 0 1
}

@test "a redirect is followed without the password, however it is signed, and only to the web" {
    export CACHE=none
    assert_fetches "http://me:secret@${URL#*//}/moved/data.bin"
    assert_equal "$(requests '^moved')/$(requests '^cdn.*Basic')" 2/0
    fault sign-method
    assert_fetches "$URL/moved/data.bin"
    echo "file://$WORK/src/data.bin" >"$SERVER/redirect"
    assert_fails_with 'no http:// or https:// URL' drive "$URL/web/data.bin"
    echo /web/data.bin >"$SERVER/redirect"
    assert_fails_with 'redirected more than 20 times' drive "$URL/web/data.bin"
}

@test "passing faults and odd but honest answers cost no byte" {
    export WEIGHTFS_TIMEOUT=0.3 WEIGHTFS_RETRIES=5
    for kind in 'busy 2' 'hang-up 2' cut 'stall 1' short-range range-in-200 no-range; do
        for CACHE in none "$WORK/$kind"; do
            drive hf://test/model shell "echo $kind >$SERVER/fault" cat data.bin >fetched
            cmp fetched src/data.bin
            fault none
        done
    done
}

@test "a host that cannot be reached is given up once, and a proxy's refusal is quoted" {
    export CACHE=none
    steps=(read data.bin 0 9 read data.bin 9 9 read data.bin 18 9)
    run -1 drive s3://bucket/model shell "echo hang-up >$SERVER/fault; : >$SERVER/log" "${steps[@]}"
    assert_at_most "$(requests '^s3')" 6 # three tries and libcurl's own, then one for each read
    fault none
    echo https://cdn.test >"$SERVER/cdn"
    run -1 drive hf://test/model "${steps[@]}" shell "rm $SERVER/cdn; sleep 1" "${steps[@]}"
    assert_contains "$output" 'cannot reach cdn.test:443: the proxy answered "403 Blocked by policy"'
    assert_equal "$(requests '^tunnel')/$(requests '^cdn')" 4/2
}

@test "an answer that is not the range fails the read, and the next read works" {
    for kind in late-range bare-206 busy; do
        WEIGHTFS_RETRIES=1 CACHE=none run -1 --separate-stderr drive s3://bucket/model \
            shell "echo $kind >$SERVER/fault" read config.json 2 10 \
            shell "echo none >$SERVER/fault" read config.json 2 10
        assert_equal "$output" model_type
        assert_contains "${stderr:?}" 'EIO: 127.0.0.1 '
    done
}

@test "an object that changes is never mixed with its old bytes, in this mount or the next" {
    for kind in none lax no-etag; do
        for url in s3://bucket/model "$URL/web/data.bin"; do
            [[ $kind/$url != no-etag/s3* ]] || continue
            fault "$kind"
            touch -d "2024-01-01 $((++round)) days" src/data.bin
            assert_fails_with 'ESTALE: has changed on the server' drive "$url" read data.bin 0 9 \
                shell 'head -c 3000001 /dev/urandom >src/data.bin' read data.bin 2000000 9
            assert_fetches "$url"
        done
    done
    fault no-version
    assert_fetches "$URL/web/data.bin"
    flip_byte src/data.bin 5
    assert_fetches "$URL/web/data.bin"
}

@test "a server that ignores ranges costs a few passes, or is refused if nothing can be kept" {
    truncate -s 70M src/data.bin
    fault no-range
    steps=()
    for at in {0..69}; do steps+=(read data.bin $((at << 20)) 1048576); done
    drive "$URL/web/data.bin" "${steps[@]}" | cmp - src/data.bin
    assert_at_most "$(requests '^web GET')" 12
    CACHE=$WORK/other drive "$URL/web/data.bin" read data.bin 70000000 9 | cmp - <(head -c9 /dev/zero)
    CACHE=none assert_fails_with 'ignores ranges, so the whole file must fit in the cache' \
        drive "$URL/web/data.bin" read data.bin 70000000 9
}

@test "a wait can be given up, and the next try fetches only the rest" {
    export WEIGHTFS_TIMEOUT=100
    run -1 --separate-stderr drive s3://bucket/model shell "echo stall 1 >$SERVER/fault" \
        interrupt read data.bin 0 3000001 shell "echo none >$SERVER/fault" read config.json 2 10
    assert_equal "$output/${stderr:?}" 'model_type/ECANCELED: was interrupted'
    fault stall 1
    drive s3://bucket/model read data.bin 0 3000001 >/dev/null &
    holds() { (($(du -sk "$CACHE" | cut -f1) > $1)); }
    wait_until holds 1200
    # The first try may have cached that much, so this one may not have begun yet.
    has_helper() { helper=$(pgrep -P "$(pgrep -P "$1")" 2>/dev/null); }
    wait_until has_helper $!
    kill "$(pgrep -P $!)"
    wait_until has_ended "$helper"
    forget_requests
    assert_fetches s3://bucket/model
    assert_at_most "$(bytes_sent)" 1900000
}

@test "TLS needs a trusted certificate for that host, and never steps down" {
    need_program openssl
    new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@" 2>/dev/null; }
    new -subj /CN=root -keyout root.key -out root.pem
    new -subj /CN=server -keyout server.key -out server.pem -CA root.pem -CAkey root.key \
        -addext subjectAltName=IP:127.0.0.1,IP:127.0.0.2
    cat server.key >>server.pem
    serve --certificate server.pem
    assert_fails_with 'set SSL_CERT_FILE to a file' drive hf://test/model
    assert_fails_with 'set AWS_CA_BUNDLE to a file' drive s3://bucket/model
    AWS_CA_BUNDLE=root.pem assert_fetches s3://bucket/model
    export SSL_CERT_FILE=root.pem
    assert_fetches hf://test/model
    assert_fails_with 'cannot trust the certificate of localhost' \
        drive "https://localhost:${URL##*:}/web/data.bin"
    echo "http://${URL#*//}/web/data.bin" >"$SERVER/redirect"
    assert_fails_with 'down to http://' drive hf://test/model
}
