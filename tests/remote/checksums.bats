#!/usr/bin/env bats
# A format's own checksums, in remote files that have no digest.

load ../helpers
load ../formats
load remote

# write_model MIB: src/weights.npz has the arrays "first" and "last", which are also in ./want.
write_model() {
    mkdir want
    forge "
import random
header = \"{'descr': '|u1', 'fortran_order': False, 'shape': ($(($1 << 20)),)}\"
for name in 'first', 'last': Path(f'want/{name}.u8').write_bytes(random.randbytes($1 << 20))
write_zip('src/weights.npz', {f'{p.stem}.npy': npy(header, p.read_bytes()) for p in sorted(Path('want').iterdir())})"
}

@test "a member is fetched once for its check and its read, and no other member is" {
    write_model 6
    weightfs cat s3://bucket/model params/first.u8 | cmp - want/first.u8
    assert_at_most "$(bytes_sent)" 9000000
    forget_requests
    weightfs cat s3://bucket/model params/first.u8 | cmp - want/first.u8
    assert_equal "$(bytes_sent)" 0
}

@test "a member that is damaged on the server is fetched once more, and then fails" {
    write_model 6
    flip_byte src/weights.npz 3000000
    assert_fails_with CRC-32 weightfs cat s3://bucket/model params/first.u8
    assert_at_most 12582912 "$(bytes_sent)"
    assert_at_most "$(bytes_sent)" 17000000
}

@test "members that overflow the cache together are each checked when they are first read" {
    local whole=safetensors/model.safetensors
    write_model 24
    weightfs cat s3://bucket/model $whole -o cache_size=40M | cmp - <(weightfs cat src $whole)
    assert_at_most "$(bytes_sent)" 58000000
    flip_byte src/weights.npz 30000000
    assert_fails_with CRC-32 weightfs cat s3://bucket/model $whole -o cache_size=40M
}
