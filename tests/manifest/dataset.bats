#!/usr/bin/env bats
# dataset/, from a dataset-cache manifest.

load ../helpers
load ../views

SHARD='Maps & Mazes/train-00001-of-00003.parquet'

# assert_edit_is_problem FILTER TEXT
assert_edit_is_problem() {
    jq "$1" "$FIXTURES/dataset/dataset-cache.json" >src/dataset-cache.json
    mount_fs src mnt
    assert_problem mnt dataset-cache.json "$2"
    cmp "src/$SHARD" "mnt/dataset/shards/$SHARD"
    unmount_fs mnt
}

@test "shards/ holds every rank's shards, and rank splits may differ from the final ones" {
    mount_fs "$FIXTURES/dataset" mnt
    diff -r {"$FIXTURES/dataset",mnt/dataset/shards}/'Maps & Mazes'
    assert_equal "$(entries mnt)" 'dataset files status.json'
    assert_no_problems mnt
}

@test "summary.json gives splits, configs, ranks, revisions and shards" {
    mount_fs "$FIXTURES/dataset" mnt
    summary=$(<mnt/dataset/summary.json)
    assert_json "$summary" .splits '{"train": 24, "validation": 3, "test": 3}'
    assert_json "$summary" '.configs | keys' '["Maps & Mazes"]'
    assert_json "$summary" '[.ranks[].rank]' '[0, 1]'
    assert_json "$summary" '.revisions | keys' '["data_revision"]'
    assert_json "$summary" '[.shards | sort_by(.path)[] | [.rank, .present]]' \
        '[[0, true], [1, true], [0, true]]'
}

@test "digests with no known recipe are provenance, and verify nothing" {
    mount_fs "$FIXTURES/dataset" mnt
    cat "mnt/dataset/shards/$SHARD" >/dev/null
    assert_json "$(<mnt/dataset/summary.json)" '.provenance | keys' '["producer_sha256"]'
    assert_state mnt "$SHARD" unhashed
    run -5 weightfs verify "$FIXTURES/dataset"
}

@test "a checksum list does verify the shards" {
    copy_fixture dataset
    (cd src && sha256sum "$SHARD") >src/SHA256SUMS
    flip_byte "src/$SHARD" 10
    mount_fs src mnt
    assert_open_eio "mnt/dataset/shards/$SHARD"
}

@test "map= finds shards outside SOURCE" {
    copy_fixture dataset data
    mkdir src
    mv data/dataset-cache.json src
    mount_fs src mnt -o "map=/elsewhere/data:$WORK/data"
    cmp "data/$SHARD" "mnt/dataset/shards/$SHARD"
    assert_no_problems mnt
}

@test "a missing shard is a problem, and costs no other" {
    copy_fixture dataset
    rm "src/$SHARD"
    mount_fs src mnt
    assert_problem mnt "$SHARD"
    assert_open_eio "mnt/dataset/shards/$SHARD"
    assert_json "$(<mnt/dataset/summary.json)" '[.shards[] | select(.present | not).path]' "[\"$SHARD\"]"
    cmp {src,mnt/dataset/shards}/"${SHARD/00001/00002}"
}

@test "counts that do not add up, leakage and a shard owned twice are problems" {
    copy_fixture dataset
    assert_edit_is_problem '.splits.test = 4' 'splits sum to 31'
    assert_edit_is_problem '.config.expected_valid_samples = 40' expected_valid_samples
    assert_edit_is_problem '.config.expected_configs = 2' expected_configs
    assert_edit_is_problem '.config.source_shards = 4' source_shards
    assert_edit_is_problem '.group_leakage = 2' leakage
    assert_edit_is_problem '.rank_stats[0].owned_shards += .rank_stats[1].owned_shards' twice
}

@test "a shard's path cannot leave SOURCE" {
    copy_fixture dataset
    echo outside >secret.parquet
    echo inside >src/open.parquet
    edit_json src/dataset-cache.json '.rank_stats[1].owned_shards = ["../secret.parquet", "open.parquet"]'
    mount_fs src mnt
    assert_contains "$(<mnt/status.json)" secret.parquet
    run grep -rshx -e outside -e inside mnt/dataset mnt/files
    assert_equal "$(sort -u <<<"$output")" inside
}
