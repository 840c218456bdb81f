"""What the Hub, S3 and web servers say, and the URLs that name them. remote.c runs these."""

import json

from targets import Target

HUB_TREE = [
    {"type": "directory", "oid": "0" * 40, "size": 0, "path": "model/unet"},
    {"type": "file", "oid": "a" * 40, "size": 612, "path": "model/config.json"},
    {
        "type": "file",
        "oid": "b" * 40,
        "size": 90868376,
        "lfs": {"oid": "C" * 64, "size": 90868376, "pointerSize": 133},
        "path": "model/unet/model.safetensors",
    },
    {"type": "file", "size": 1, "lfs": None, "path": "model/../é"},
]
HUB_REVISION = {"id": "a/b", "sha": "d" * 40, "lastModified": "2024-05-01T10:20:30.000Z"}

S3_PAGE = """<?xml version="1.0" encoding="UTF-8"?>
<ListBucketResult xmlns="urn:s3"><IsTruncated>true</IsTruncated>
<NextContinuationToken>1u+/=</NextContinuationToken>
<Contents><Key>model/a+b/epoch%3D3.ckpt</Key><LastModified>2024-05-01T10:20:30.000Z</LastModified>
<ETag>&#34;9b2c-3&quot;</ETag><Size>1024</Size><Owner><ID>1</ID></Owner></Contents>
<Contents><Key>model/a+b</Key><ETag>1</ETag><Size>0</Size></Contents>
<Contents><Key>model/c/</Key><Size>0</Size></Contents>
<EncodingType>url</EncodingType></ListBucketResult>"""
S3_ERROR = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"

HEADERS = [
    'HTTP/1.1 206 OK\nContent-Range: bytes 0-7/90\nContent-Length: 8\nETag: W/"a-1"\n'
    "Date: Wed, 01 May 2024 10:20:30 GMT\nLast-Modified: Wed, 01 May 2024 10:20:00 GMT\n",
    "HTTP/1.1 416 No\nContent-Range: bytes */0\nContent-Encoding: gzip\n",
    "HTTP/1.1 100 Continue\n\nHTTP/1.1 302 Found\nLocation: //two.invalid/é a?b=%2F#c\n",
    'HTTP/2 200\nlink: </a>; rel="prev", <https://two.invalid:8/b?cursor=1>; rel="next"\n',
    'HTTP/1.1 429 No\nRateLimit: "resolvers";r=0;t=172\nRetry-After: 5\nX-Error-Code: GatedRepo\n'
    "X-Error-Message: No\nx-amz-bucket-region: eu-west-1\nLocation: ../x\n",
]
URLS = ["a/b", "datasets/a.1/b_c@refs/pr/12/x/y.bin", "a/b@x%2Fy/z/", "a:b/c@d"]
URLS += ["https://hf.co/datasets/a/b/resolve/refs%2Fpr%2F1/x%20y.bin?download=true"]
LOGINS = [
    '{"Version": 1, "AccessKeyId": "A", "SecretAccessKey": "s", "SessionToken": "t",'
    ' "Expiration": "2030-01-01T00:00:00.5+02:00"}',
    "<R><Credentials><AccessKeyId>A</AccessKeyId><Expiration>2030-01-01T00:00:00Z</Expiration>"
    "</Credentials></R>",
    '[services s]\n; a\n[profile "a b"]\r\nregion: r\ns3 =\n  endpoint_url = http://one.invalid\n',
]


def remote(kind, *seeds):
    def target(folder, weightfs):
        return Target([], [seed.encode() for seed in seeds], f"remote:{kind}")

    return target


TARGETS = {
    "hub-listing": remote("hub", json.dumps(HUB_TREE), json.dumps(HUB_REVISION)),
    "s3-listing": remote("s3", S3_PAGE, S3_ERROR),
    "http-headers": remote("headers", *(text.replace("\n", "\r\n") for text in HEADERS)),
    "s3-login": remote("login", *LOGINS),
    "hub-url": remote("url", *URLS),
}
