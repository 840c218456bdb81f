#!/usr/bin/env bats
# s3:// sources, against a mock. tests/interop/test_remote.py has a server that checks signatures.

load ../helpers
load remote

MODEL=s3://bucket/model

@test "a prefix is listed over pages, whatever its keys hold, and an object can be named alone" {
    mkdir 'src/run 1'
    cp src/data.bin 'src/run 1/epoch=3+&é.ckpt'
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
    assert_equal "$output" 'EACCES: the access key is unknown; check AWS_ACCESS_KEY_ID'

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

@test "a redirect is not followed, so a session token stays where it is" {
    echo "$URL/web/data.bin" >"$SERVER/redirect"
    assert_fails_with 'answered HTTP 302' drive $MODEL
    assert_equal "$(requests '^web')" 0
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
