#!/usr/bin/env bats
# Folders of rank files, compared with what their frameworks' own converters give.

load ../helpers
load ../formats

# use FIXTURE: copies it to src.
use() {
    EXPECTED=$FIXTURES/sharded/$1.tsv
    copy_fixture "sharded/$1" "${2:-src}"
}

# sharded [CODE]: as forge, with the names of sharded.py too.
sharded() {
    forge "import sys; sys.path.append('$BATS_TEST_DIRNAME'); from sharded import *"$'\n'"${1:-$(cat)}"
}

# assert_all_but FOLDER [NAME...]: it serves the expected tensors, except that these fail to open.
assert_all_but() {
    local name type digest
    while IFS=$'\t' read -r name type _ digest; do
        if [[ " ${*:2} " == *" $name "* ]]; then
            assert_open_eio "$1/params/$name.$type"
        else
            echo "$digest  $1/params/$name.$type"
        fi
    done <"$EXPECTED" >sums
    [ ! -s sums ] || sha256sum --quiet --check sums
}

# assert_refused TEXT...: src is no checkpoint as a whole, for this reason.
assert_refused() {
    run weightfs ls src
    assert_contains "$output" "$@"
    assert_lacks "$(weightfs cat src index.json 2>&1)" '"deepspeed-zero"'
}

@test "each kind of folder is one checkpoint of whole tensors" {
    cp -R "$FIXTURES/sharded" src
    mount_fs src mnt -o views=params,ranks=4
    for pair in dcp{,-zstd,-own-indexes}:dcp dcp-safetensors:dcp-safetensors \
        {dtensor,sharded-tensor}:pytorch-ranks zero{1,1-bf16,2,3}:deepspeed-zero; do
        EXPECTED=src/${pair%:*}.tsv
        assert_all_but "mnt/checkpoints/${pair%:*}"
        jq -r --arg format "${pair#*:}" 'select(.format == $format).tensors[] | select(.name != "partial") |
            "\(.name)\t\(.dtype)\t\(.shape)"' "mnt/checkpoints/${pair%:*}/index.json" |
            sort | diff - <(cut -f1-3 "$EXPECTED" | sort)
    done
    assert_equal "$(status_query mnt '[.problems[] | select(.path | test("^(zero|dcp(-zstd|-own.*|-safetensors)?/)"))] | length')" 0
    # What cannot be assembled is named.
    assert_open_eio mnt/checkpoints/dtensor/params/partial.f32
    assert_problem mnt '"partial"' Partial
    assert_open_eio mnt/checkpoints/no-record/params/cut.f32
    assert_problem mnt '"cut"' "no record of how it was cut"
    assert_equal "$(od -An -f mnt/checkpoints/no-record/params/same.f32 | xargs)" "0 1 2"
    assert_problem mnt dcp-as-safetensors serialization_format=SAFETENSORS
    [ ! -e mnt/checkpoints/dcp-as-safetensors ]
}

@test "dcp: a lost or short file fails only the tensors that need it" {
    mkdir src
    use dcp src/lost
    use dcp src/short
    rm src/lost/__3_0.distcp
    truncate -s -2000 src/short/__3_0.distcp
    mount_fs src mnt
    assert_all_but mnt/checkpoints/lost grid nested replicas transposed
    assert_state mnt lost/__3_0.distcp missing
    assert_all_but mnt/checkpoints/short transposed
    assert_problem mnt short/__3_0.distcp "cut short"
    run -1 weightfs verify src/short
}

@test "dcp: a rank's own index may be lost; without any there is no checkpoint" {
    use dcp-own-indexes
    rm src/__1.metadata
    mount_fs src mnt
    assert_all_but mnt rows
    assert_state mnt __1.metadata missing
    unmount_fs mnt
    rm src/*.metadata
    assert_refused ".metadata is missing"
    echo '<html>' >src/.metadata
    assert_refused "is not the index"
}

@test "dcp: another program's .metadata is just a file" {
    copy_fixture safetensors
    echo 'workspace' >src/.metadata
    mount_fs src mnt
    assert_no_problems mnt
    assert_equal "$(jq -r .format mnt/index.json)" safetensors
}

@test "dcp: holes, overlaps and chunks that are not as listed fail, and are never zeros" {
    mkdir src
    printf 'secret' >outside
    sharded <<'END'
place = saved(Path("src/__0_0.distcp"), [2, 2], b"abcd")
left, right = ([0, 0], [2, 2], place), ([0, 2], [2, 2], place)
dcp("src",
    sound=([2, 4], [right, left, left]),
    hole=([2, 4], [left]),
    overlap=([2, 3], [left, ([0, 1], [2, 2], place)]),
    edge=([2, 3], [left, right]),
    nowhere=([2, 2], [([0, 0], [2, 2], None)]),
    misshapen=([1, 4], [([0, 0], [1, 4], place)]),
    shifted=([2, 2], [([0, 0], [2, 2], place | {"offset": 1, "length": place["length"] - 1})]),
    escapes=([2, 2], [([0, 0], [2, 2], place | {"relative_path": "../outside"})]),
    rotated=([2, 2], [([0, 0], [2, 2], place | {"transform_descriptors": ["stream.rot13/1"]})]))
END
    mount_fs src mnt
    assert_holds mnt/params/sound.u8 ababcdcd
    for name in hole overlap edge nowhere misshapen shifted escapes rotated; do
        assert_open_eio "mnt/params/$name.u8"
    done
    assert_problem mnt '"hole"' "leave a part of it out"
    assert_problem mnt '"overlap"' "chunks that overlap"
    assert_problem mnt '"rotated"' stream.rot13/1
}

@test "dcp: a flipped bit fails its tensor by the chunk's CRC-32, or by a seal" {
    mkdir src
    sharded <<'END'
file = Path("src/__0_0.distcp")
sizes = {"small": [2, 8], "large": [700, 1000], "sound": [700, 1000]}
dcp("src", **{name: (size, [([0, 0], size, saved(file, size, name.encode().ljust(size[0] * size[1])))])
              for name, size in sizes.items()})
END
    cp -R src sealed
    weightfs seal sealed
    for folder in src sealed; do
        forge "replace('$folder/__0_0.distcp', b'large', b'lerge')"
    done
    forge "replace('src/__0_0.distcp', b'small', b'smell')"
    mount_fs src mnt
    assert_open_eio mnt/params/small.u8
    assert_open_eio mnt/params/large.u8
    assert_state mnt __0_0.distcp failed CRC-32
    cmp mnt/params/sound.u8 <(printf %-700000s sound)
    run -1 weightfs cat sealed params/large.u8
    weightfs cat sealed params/sound.u8 | cmp - mnt/params/sound.u8
}

@test "dcp: an index of 20,000 chunks in 300 files, with 64 descriptors" {
    mkdir src
    sharded <<'END'
places = [saved(Path(f"src/__{rank}_0.distcp"), [2, 1], bytes([rank % 256, rank // 256])) for rank in range(300)]
chunks = [([0, rank], [2, 1], place) for rank, place in enumerate(places)]
dcp("src", **{f"t{i}": ([2, 300], chunks) for i in range(70)})
assert Path("src/.metadata").stat().st_size > 2 << 20, "it must be large enough to be skimmed"
Path("expected").write_bytes(bytes(r % 256 for r in range(300)) + bytes(r // 256 for r in range(300)))
END
    ulimit -n 64
    mount_fs src mnt
    cmp mnt/params/t69.u8 expected
    assert_no_problems mnt
}

@test "dcp-safetensors: a short shard serves its whole pieces, and a lost one is named" {
    mkdir src
    for case in short gap last cut; do
        use dcp-safetensors "src/$case"
    done
    truncate -s -1 src/short/shard-00002*
    rm src/gap/shard-00002* src/last/shard-00004*
    truncate -s 20 src/cut/shard-00004*
    mount_fs src mnt -o ranks=4
    assert_all_but mnt/checkpoints/short grid
    for case in gap last cut; do
        assert_open_eio "mnt/checkpoints/$case/params/rows.f32"
        assert_open_eio "mnt/checkpoints/$case/safetensors/model.safetensors"
    done
    assert_problem mnt gap/ shard-00002 missing
    assert_problem mnt last/ shard-00004 missing
    assert_problem mnt cut/shard-00004 "cut short"
}

@test "dcp-safetensors: the files of each number are counted" {
    use dcp-safetensors
    for file in src/*; do
        mv "$file" "${file/of-00001/of-00002}"
    done
    mount_fs src mnt -o ranks=4
    assert_all_but mnt
    assert_open_eio mnt/safetensors/model.safetensors
    assert_problem mnt model-00002-of-00002.safetensors missing
    mv src/shard-00004-model-00001-of-0000{2,3}.safetensors
    assert_refused "two saves"
}

@test "where nothing records the number of ranks, ranks=, a manifest or a seal settles it" {
    local whole=safetensors/model.safetensors last
    for pair in dcp-safetensors:shard-00004 dcp-own-indexes:__3; do
        last=${pair#*:}
        rm -rf src
        use "${pair%:*}"
        assert_fails_with 'give ranks=4' weightfs cat src "$whole"
        assert_fails_with 'give ranks=' weightfs seal src
        run -5 weightfs verify src
        weightfs cat src "$whole" -o ranks=4 >expected
        run -1 weightfs cat src "$whole" -o ranks=5
        run ! weightfs cat src "$whole" -o ranks=3
        assert_contains "$output" "4 ranks, but ranks=3"

        weightfs seal src -o ranks=4
        weightfs cat src "$whole" | cmp - expected
        rm src/weightfs.seal
        (cd src && sha256sum -- * >SHA256SUMS)
        weightfs cat src "$whole" | cmp - expected
        rm src/"$last"*
        run -1 weightfs cat src "$whole"
        assert_contains "$output" "$last" missing
    done
}

@test "a manifest that arrives under a live mount settles the number of ranks" {
    use dcp-safetensors
    mount_fs src mnt
    assert_open_eio mnt/params/rows.f32
    [ ! -e mnt/latest ]
    (cd src && sha256sum -- * >../sums && mv ../sums SHA256SUMS)
    wait_until test -e mnt/latest
    assert_all_but mnt
}

@test "dcp: while a folder is saved over, no tensor has rows of both saves" {
    mkdir -p src/last
    save() {
        sharded "
files = [Path(f'src/last/__{rank}_0.distcp') for rank in range($2)]
for file in files: file.write_bytes(b'')
places = [saved(file, [1, 2], b'$1') for file in files]
if $2 == 2: dcp('src/last', w=([2, 2], [([rank, 0], [1, 2], places[rank]) for rank in range(2)]))"
    }
    save aa 2
    mount_fs src mnt
    assert_holds mnt/latest/params/w.u8 aaaa
    save bb 1
    wait_until test ! -e mnt/latest
    wait_until assert_problem mnt __0_0.distcp "a save that has not ended"
    assert_open_eio mnt/checkpoints/last/params/w.u8
    save bb 2
    wait_until assert_holds mnt/latest/params/w.u8 bbbb
    unmount_fs mnt

    # Among many checkpoints, this one is first parsed in the middle of a save.
    forge "for step in range(40): named(f'src/step-{step}/model.safetensors', 'w')"
    mount_fs src mnt
    : >src/last/__0_0.distcp
    wait_until test ! -s mnt/files/last/__0_0.distcp
    save cc 1
    wait_until cmp {mnt/files,src}/last/__0_0.distcp
    assert_open_eio mnt/checkpoints/last/params/w.u8
}

@test "replicas must agree, by their CRC-32s or else by their bytes" {
    mkdir src
    sharded <<'END'
def piece(data, crc=True):
    return [0, 0], [1, 2], saved(Path("src/__0_0.distcp"), [1, 2], data, crc)
ranks = {"same": (b"ab", b"ab"), "other": (b"ab", b"ac")}
for rank in range(2):
    dcp("src", **{f"{name}{crc:d}": ([1, 2], [piece(data[rank], crc)])
                  for name, data in ranks.items() for crc in (False, True)})
    Path("src/.metadata").rename(f"src/__{rank}.metadata")
END
    mount_fs src mnt -o ranks=2
    for crc in 0 1; do
        assert_holds "mnt/params/same$crc.u8" ab
        assert_open_eio "mnt/params/other$crc.u8"
        assert_problem mnt "\"other$crc\" differs between ranks"
    done

    # As under expert parallelism, two ranks have one place and other values.
    use dtensor ranks
    sharded '
path = "ranks/model_world_size_4_rank_3.pt"
forge.write_zip(path, {name: bytes(len(data)) if "/data/" in name else data
                       for name, data in forge.read_zip(path).items()})'
    assert_fails_with '"replicas" differs between ranks' weightfs cat ranks params/replicas.f32
}

@test "rank files: replicas stand in for a lost or short file" {
    mkdir src
    use dtensor src/lost
    use dtensor src/short
    rm src/lost/*_rank_0.pt
    truncate -s -100 src/short/*_rank_3.pt
    mount_fs src mnt
    assert_all_but mnt/checkpoints/lost rows two_rows grid nested transposed
    assert_state mnt lost/model_world_size_4_rank_0.pt missing
    assert_all_but mnt/checkpoints/short grid nested transposed
    assert_problem mnt short/model_world_size_4_rank_3.pt "cut short"
}

@test "rank files: a place comes from the mesh, not from the file's name" {
    use dtensor
    mv src/model_world_size_4_rank_1.pt swap
    mv src/model_world_size_4_rank_{2,1}.pt
    mv swap src/model_world_size_4_rank_2.pt
    mount_fs src mnt
    assert_all_but mnt
    unmount_fs mnt
    cp src/model_world_size_{4,2}_rank_0.pt
    assert_refused "two saves"
}

@test "zero: a lost optimizer or model file fails only the parameters that it has a part of" {
    mkdir src
    use zero2 src/two
    rm src/two/*_rank_0_mp_rank_00_optim_states.pt
    use zero3 src/three
    truncate -s -1 src/three/*_rank_3_mp_rank_00_optim_states.pt
    use zero3 src/frozen
    rm src/frozen/zero_pp_rank_1_mp_rank_00_model_states.pt
    mount_fs src mnt
    assert_all_but mnt/checkpoints/frozen frozen.weight frozen.bias
    assert_all_but mnt/checkpoints/three embed.weight head.weight
    assert_problem mnt three/bf16_zero_pp_rank_3 "cut short"
    EXPECTED=$FIXTURES/sharded/zero2.tsv
    assert_all_but mnt/checkpoints/two embed.weight head.weight up.bias
    assert_state mnt two/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt missing
}

@test "zero: other kinds of parallelism, and files that do not belong together, are refused" {
    use zero2
    for pair in mp_rank_01_model_states.pt:tensor layer_01-model_00-model_states.pt:pipeline \
        expp_rank_0_mp_rank_00_optim_states.pt:expert; do
        cp src/mp_rank_00_model_states.pt "src/${pair%:*}"
        assert_refused "${pair%:*}" "with ${pair#*:}"
        rm "src/${pair%:*}"
    done
    cp src/bf16_zero_pp_rank_{3,4}_mp_rank_00_optim_states.pt
    assert_refused "4 ranks" "rank 4"
    rm src/bf16_zero_pp_rank_4*
    sharded 'edit_pickle("src/mp_rank_00_model_states.pt", b"K\x09K\x03\x86", b"K\x02K\x03\x86")'
    assert_refused "do not add up"
    rm src/mp_rank_00_model_states.pt
    assert_refused "mp_rank_00_model_states.pt: is missing"
}

latest_is() {
    [ "$(readlink mnt/latest)" = "checkpoints/$1" ]
}

@test "on a live mount a step becomes latest only once all its ranks are written" {
    mkdir src
    use dcp src/step-0
    touch -d '1 hour ago' src/step-0/* src/step-0/.metadata
    mount_fs src mnt
    local previous=step-0 fixture last
    for pair in dcp:__3_0.distcp dtensor:model_world_size_4_rank_3.pt \
        zero3:bf16_zero_pp_rank_3_mp_rank_00_optim_states.pt; do
        fixture=${pair%:*} last=${pair#*:}
        use "$fixture" staged
        [ "$fixture" != dtensor ] || for file in staged/*; do
            sharded "edit_pickle('$file', b'Partial', b'Replicate')"
        done
        cp "staged/$last" whole
        truncate -s 100 "staged/$last"
        mv staged "src/$fixture"
        wait_until test -e "mnt/checkpoints/$fixture/params"
        latest_is "$previous"
        mv whole "src/$fixture/$last"
        wait_until latest_is "$fixture"
        assert_all_but mnt/latest
        previous=$fixture
    done
}

@test "zero: the step that DeepSpeed's latest file names is the main checkpoint" {
    mkdir src
    use zero3 src/global_step2
    use zero2 src/global_step1
    echo global_step1 >src/latest
    mount_fs src mnt
    assert_all_but mnt
}

@test "shards that are saved over under their old index are not mixed with the rest" {
    forge "named('src/model-00001-of-00002.safetensors', 'one'); named('src/model-00002-of-00002.safetensors', 'two')"
    jq -n '{weight_map: {one: "model-00001-of-00002.safetensors", two: "model-00002-of-00002.safetensors"}}' \
        >src/model.safetensors.index.json
    mount_fs src mnt
    assert_holds mnt/params/one.u8 a
    forge "replace('src/model-00001-of-00002.safetensors', b'}}a', b'}}z')"
    wait_until assert_problem mnt model-00001 "a save that has not ended"
    assert_open_eio mnt/params/one.u8
    assert_open_eio mnt/safetensors/model.safetensors
    assert_holds mnt/params/two.u8 a
    touch src/model.safetensors.index.json
    wait_until assert_holds mnt/params/one.u8 z
}
