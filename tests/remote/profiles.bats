#!/usr/bin/env bats
# Where S3's endpoint and keys come from.
# shellcheck disable=SC2030,SC2031 # each test sets its own variables

load ../helpers
load remote

MODEL=s3://bucket/model
KEYS=('aws_access_key_id = RIGHT' 'aws_secret_access_key = s')

# config LINE...
config() {
    mkdir -p ~/.aws
    printf '%s\n' "$@" >~/.aws/config
}

# The addresses that would be used. Nothing is sent.
where() {
    "$BUILD_DIR/tests/remote/aws" where "${1:-bucket}"
}

@test "a profile's endpoint is used, however it is written, and nothing goes to Amazon" {
    unset AWS_ENDPOINT_URL
    export AWS_PROFILE='my team'
    echo RIGHT >"$SERVER/token"
    config '[default]' 'endpoint_url = http://wrong.test' '[profile "my team"]' "${KEYS[@]}" \
        'sts =' '  endpoint_url = http://wrong.test' '; a comment' "Endpoint_URL = $URL/"
    assert_fetches $MODEL config.json
    config "[profile 'my team']" '  endpoint_url = http://wrong.test' "${KEYS[@]/#/  }" '  s3 =' \
        $'\t\t\tendpoint_url='"$URL"
    assert_fetches $MODEL config.json
    config '[services local]' 's3 =' " endpoint_url = $URL" '[profile my team]' "${KEYS[@]}" \
        'services = local' 'endpoint_url = http://wrong.test'
    assert_fetches $MODEL config.json
    config
    printf '%s\r\n' $'\xef\xbb\xbf[my team]' "${KEYS[@]}" "endpoint_url = $URL" >~/.aws/credentials
    assert_fetches $MODEL config.json
    assert_equal "$(requests '^tunnel|wrong.test')" 0

    config '[profile my team]' 's3 =' ' addressing_style = virtual'
    AWS_ENDPOINT_URL=http://store.test:81 assert_fetches $MODEL
    assert_equal "$(requests '^s3 GET http://bucket.store.test:81/model/data.bin')" 3
}

@test "a profile that asks for what is lacking is refused by name, before any request" {
    unset AWS_ENDPOINT_URL
    for key in sso_session sso_start_url login_session role_arn credential_source; do
        config '[default]' "$key = x" "${KEYS[@]}"
        assert_fails_with "has $key" drive $MODEL
    done
    config '[default]' 'services = absent'
    assert_fails_with 'names [services absent]' drive $MODEL
    config '[default]' 's3 =' ' addressing_style = sideways'
    assert_fails_with 's3.addressing_style = sideways' drive $MODEL
    config '[default]' 'endpoint_url = minio:9000'
    assert_fails_with 'endpoint_url must be an http:// or https:// URL' drive $MODEL
    config '[default]' 'endpoint_url' "${KEYS[@]}"
    assert_fails_with 'config: line 2 is no NAME = VALUE' drive $MODEL
    config '[default]' 'aws_access_key_id = RIGHT'
    assert_fails_with 'set both' drive $MODEL
    AWS_CONFIG_FILE=$WORK assert_fails_with 'Is a directory' drive $MODEL
    AWS_ACCESS_KEY_ID=RIGHT AWS_SECRET_ACCESS_KEY=s AWS_PROFILE=typo \
        assert_fails_with 'AWS_PROFILE names "typo"' drive $MODEL
    assert_equal "$(requests .)" 0
}

@test "without an endpoint, the addresses are Amazon's" {
    unset AWS_ENDPOINT_URL
    assert_equal "$(where)" https://bucket.s3.eu-west-1.amazonaws.com
    assert_equal "$(AWS_REGION=cn-north-1 where a.b)" https://s3.cn-north-1.amazonaws.com.cn/a.b
    assert_equal "$(AWS_WEB_IDENTITY_TOKEN_FILE=t AWS_ROLE_ARN=r where | cut -d' ' -f2)" \
        https://sts.eu-west-1.amazonaws.com
    assert_equal "$(AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/v2/a where | cut -d' ' -f2)" \
        http://169.254.170.2/v2/a
    AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=@a.test/ assert_fails_with 'must lead to' where
    AWS_CONTAINER_CREDENTIALS_FULL_URI=http://127.a.test/ assert_fails_with 'must lead to' where
    config '[default]' 'use_fips_endpoint = true' 's3 =' ' use_dualstack_endpoint = True' \
        ' addressing_style = path' 'endpoint_url = http://a.test'
    assert_equal "$(AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true where)" \
        https://s3-fips.dualstack.eu-west-1.amazonaws.com/bucket
}

@test "credential_process gives the keys, is run again before they expire, and its failure is told" {
    echo RIGHT >"$SERVER/token"
    cat >'get keys' <<'END'
echo run >>runs
printf '{"Version": 1, "AccessKeyId": "RIGHT", "SecretAccessKey": "s", "Expiration": "%s"}' \
    "$(TZ=UTC+7 date -Iseconds -d "$1")"
END
    config '[default]' 'credential_process = sh "get keys" "1 hour"'
    assert_fetches $MODEL
    assert_equal "$(wc -l <runs)" 1
    config '[default]' 'credential_process = sh "get keys" "3 seconds"'
    CACHE=none drive $MODEL shell 'sleep 2' cat data.bin | cmp - src/data.bin
    assert_at_most 3 "$(wc -l <runs)"

    forget_requests
    config '[default]' 'credential_process = echo secret; echo Log in again >&2; exit 3'
    run -1 drive $MODEL
    assert_equal "$output" 'EIO: credential_process: ended with status 3: Log in again'
    config '[default]' 'credential_process = echo secret'
    run -1 drive $MODEL
    assert_equal "$output" 'EIO: credential_process: its answer is not JSON'
    config '[default]' 'credential_process = yes'
    assert_fails_with 'did not end within' drive $MODEL
    assert_equal "$(requests .)" 0
}

@test "a web identity is exchanged for keys, and a mount outlives both" {
    export AWS_ENDPOINT_URL_STS=$URL/sts AWS_WEB_IDENTITY_TOKEN_FILE=identity CACHE=none
    echo first | tee identity >"$SERVER/token"
    assert_fails_with 'set AWS_ROLE_ARN' drive $MODEL
    export AWS_ROLE_ARN=arn:role/a+b
    echo 3 >"$SERVER/lifetime"
    drive $MODEL shell "sleep 3; echo next | tee identity >$SERVER/token" cat data.bin |
        cmp - src/data.bin
    assert_equal "$(requests '^expired')/$(requests '^sts POST /sts - [^-]')" 0/0
    echo wrong >identity
    run -1 drive $MODEL
    assert_contains "$output" 'for arn:role/a+b: 127.0.0.1 answered InvalidIdentityToken'
}

@test "a container's agent gives the keys, and new ones when they are revoked" {
    export AWS_CONTAINER_CREDENTIALS_FULL_URI=$URL/agent AWS_CONTAINER_AUTHORIZATION_TOKEN=wrong
    echo right | tee token >"$SERVER/token"
    assert_fails_with "the container's credentials: 127.0.0.1 refuses access" drive $MODEL
    assert_equal "$(requests '^s3')" 0
    export AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=token
    forget_requests
    drive $MODEL shell "echo revoke 1 >$SERVER/fault" cat data.bin | cmp - src/data.bin
    assert_equal "$(requests '^agent')/$(requests '^s3')" "2/$(requests '^s3.* session$')"
}
