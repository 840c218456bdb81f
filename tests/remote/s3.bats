#!/usr/bin/env bats
# s3:// sources, against a mock. tests/interop/test_remote.py has a real server.
# shellcheck disable=SC2030,SC2031 # each test sets its own variables

load ../helpers
load remote

MODEL=s3://bucket/model

@test "a prefix is listed over pages, whatever its keys hold, and an object can be named alone" {
    mkdir 'src/run 1'
    cp src/data.bin 'src/run 1/epoch=3+&é.ckpt'
    export AWS_ACCESS_KEY_ID=KEY AWS_SECRET_ACCESS_KEY=s AWS_SESSION_TOKEN=a+b/=
    run -0 drive $MODEL/ root list
    assert_equal "${lines[0]}/${#lines[@]}" "$MODEL -/4"
    assert_fetches $MODEL 'run 1/epoch=3+&é.ckpt'
    assert_equal "$(drive $MODEL/data.bin root stat config.json | xargs)" "$MODEL data.bin file 23"
    assert_fails_with 'no object or folder of that name' drive s3://bucket/mod
    assert_fails_with 'the bucket does not exist' drive s3://other/model
    assert_fails_with 'write s3://BUCKET/PREFIX' drive s3://
    fault no-list
    assert_equal "$(drive $MODEL/data.bin stat config.json stat none | xargs)" 'file 23 absent 0'
}

@test "keys come from the variables or the profile, and a refusal names its remedy" {
    echo RIGHT >"$SERVER/token"
    assert_fails_with 'no keys were found, so set AWS_ACCESS_KEY_ID' drive $MODEL
    AWS_ACCESS_KEY_ID=RIGHT assert_fails_with 'set both' drive $MODEL
    AWS_ACCESS_KEY_ID=WRONG AWS_SECRET_ACCESS_KEY=s AWS_SESSION_TOKEN=session run -1 drive $MODEL
    assert_equal "$output" 'EACCES: the access key is unknown; check AWS_ACCESS_KEY_ID or the profile'
    AWS_ACCESS_KEY_ID=RIGHT AWS_SECRET_ACCESS_KEY=t assert_fails_with 'secret key is wrong' drive $MODEL

    unset AWS_REGION
    mkdir ~/.aws
    printf '%s\r\n' '[default]' aws_access_key_id=WRONG aws_secret_access_key=s '' '[ work ]' \
        'AWS_ACCESS_KEY_ID = RIGHT' '# aws_access_key_id = OLD' 'aws_secret_access_key: s' \
        'aws_session_token = a/b==' >~/.aws/credentials
    AWS_PROFILE=absent assert_fails_with 'AWS_PROFILE names "absent"' drive $MODEL
    export AWS_PROFILE=work
    assert_fetches $MODEL 2>notes
    assert_contains "$(<notes)" 'the bucket is in eu-west-1, not us-east-1; set AWS_REGION=eu-west-1'
    printf '[profile work]\nregion = eu-west-1\n' >~/.aws/config
    forget_requests
    drive $MODEL shell "sed -i s/RIGHT/NEXT/ ~/.aws/credentials $SERVER/token" cat config.json |
        cmp - src/config.json
    assert_equal "$(requests '^s3')" "$(requests '/eu-west-1/s3/.*x-amz-security-token.* a/b==$')"
}

@test "the signatures are those of the examples in Amazon's S3 API Reference" {
    export AWS_ACCESS_KEY_ID=AKIAIOSFODNN7EXAMPLE AWS_REGION=us-east-1
    export AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY
    sign() { "$BUILD_DIR/tests/remote/aws" sign "https://examplebucket.s3.amazonaws.com$1" 1369353600; }
    assert_contains "$(sign '/?lifecycle=')" 'SignedHeaders=host;x-amz-content-sha256;x-amz-date,' \
        Signature=fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543
    assert_contains "$(sign '?max-keys=2&prefix=J')" \
        Signature=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7
}

@test "a gateway's redirect is followed without the keys, and to one version of the object" {
    export AWS_ACCESS_KEY_ID=KEY AWS_SECRET_ACCESS_KEY=s AWS_SESSION_TOKEN=session CACHE=none
    for kind in gateway gateway-etag; do
        fault $kind
        assert_fetches $MODEL
        assert_fetches $MODEL/data.bin
        for before in 'stat data.bin' 'read data.bin 0 9'; do
            # shellcheck disable=SC2086 # it is several words
            assert_fails_with 'ESTALE: has changed' drive $MODEL $before \
                shell 'head -c 3000001 /dev/urandom >src/data.bin' read data.bin 2000000 9
        done
    done
    assert_equal "$(requests '^cdn')" "$(requests '^cdn.* - -$')"
    echo "$URL/web/data.bin" >"$SERVER/redirect"
    assert_fails_with 'answered HTTP 302' drive $MODEL
    assert_equal "$(requests '^web')" 0
}

@test "the requester pays only when asked to, and a missing KMS right is named" {
    export AWS_ACCESS_KEY_ID=KEY AWS_SECRET_ACCESS_KEY=s
    fault kms
    assert_fails_with 'ask for kms:Decrypt' drive $MODEL cat data.bin
    fault payer
    assert_fails_with 'set AWS_REQUEST_PAYER=requester' drive $MODEL
    AWS_REQUEST_PAYER=requester assert_fetches $MODEL
}

@test "keys that are no paths are left out, and XML that is no listing is refused" {
    object() { printf '<Contents><Key>model/%s</Key><Size>1</Size></Contents>' "$@"; }
    can() { echo "$*" >"$SERVER/canned" && run drive $MODEL list; }
    can "<ListBucketResult>$(object ../x a//b d/ a a/b 'c+%41')</ListBucketResult>"
    assert_equal "$(cut -f1 <<<"$output" | sort | xargs)" \
        "a/b c+%41 note: $MODEL: left out 3 of its files, whose names cannot be paths"
    can '<!DOCTYPE a [<!ENTITY b "c">]><ListBucketResult/>'
    assert_contains "$output" 'is a web page or other XML'
    can '<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>'
    assert_contains "$output" 'is cut short'
    can "<ListBucketResult>$(object a)"
    assert_contains "$output" 'is not XML'
    rm "$SERVER/canned"
    fault endless
    assert_fails_with 'a listing that does not end' drive $MODEL
}
