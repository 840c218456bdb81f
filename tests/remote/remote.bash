# shellcheck shell=bash
# For tests of URLs. Each test serves its own folder "src" on loopback, through server.py, and sees
# none of the user's endpoints, keys, proxies or caches. That server is also the proxy for every
# other address, so that not even a request that goes astray leaves this machine.

# Every test starts a server, and a version manager's wrapper would double what that takes.
setup_file() {
    PYTHON=$(python3 -c 'import sys; print(sys.executable)')
    export PYTHON
}

setup() {
    common_setup
    unset "${!HF_@}" "${!AWS_@}" "${!HUGGING@}" "${!WEIGHTFS_@}" TRANSFORMERS_OFFLINE \
        {all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY SSL_CERT_FILE {CURL,REQUESTS}_CA_BUNDLE
    export HOME=$TEST_DIR/home WEIGHTFS_RETRIES=2 AWS_REGION=eu-west-1
    CACHE=$XDG_CACHE_HOME/weightfs
    SERVER=$STATE/server
    mkdir "$HOME" "$SERVER" src
    echo '{"model_type": "test"}' >src/config.json
    head -c 3000001 /dev/urandom >src/data.bin
    touch -d '2024-01-01' src/*
    serve
}

# serve [OPTION...]: starts the server anew, sets URL, and points hf:// and s3:// at it.
# shellcheck disable=SC2120 # the tests give options
serve() {
    stop_serving
    "$PYTHON" -S "$TOP_DIR/tests/remote/server.py" src "$SERVER" "$@" 3>&- &
    SERVER_PID=$!
    disown
    wait_until test -e "$SERVER/url"
    URL=$(<"$SERVER/url")
    export HF_ENDPOINT=$URL AWS_ENDPOINT_URL=$URL
    export http_proxy=$URL https_proxy=$URL no_proxy=127.0.0.1,127.0.0.2,localhost
}

stop_serving() {
    [ -e "$SERVER/url" ] || return 0
    rm "$SERVER/url"
    kill -KILL "$SERVER_PID"
    wait_until has_ended "$SERVER_PID"
}

# fault KIND [TIMES]
fault() {
    echo "$*" >"$SERVER/fault.new"
    mv "$SERVER/fault.new" "$SERVER/fault"
}

# drive URL STEP...: the back end alone (see driver.c), with a cache of CACHE_SIZE bytes in CACHE.
drive() {
    "$BUILD_DIR/src/remote-driver" "$1" "$CACHE" "${CACHE_SIZE:-1000000000}" "${@:2}"
}

# assert_fetches URL [NAME]: all of a file, by default data.bin, comes back as it is in src.
assert_fetches() {
    drive "$1" cat "${2:-data.bin}" >fetched
    cmp fetched "src/${2:-data.bin}"
}

# requests PATTERN: how many in the server's log match.
requests() {
    grep -cE -- "$1" "$SERVER/log" || true
}

# The bytes of files that the server has sent since forget_requests.
bytes_sent() {
    awk '$1 == "sent" { total += $2 } END { print total + 0 }' "$SERVER/log"
}

forget_requests() {
    : >"$SERVER/log"
}

# assert_at_most NUMBER LIMIT
assert_at_most() {
    (($1 <= $2)) || fail "$1 is more than $2"
}
