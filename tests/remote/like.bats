#!/usr/bin/env bats
# like= with a URL as MODEL.

load ../helpers
load ../views
load remote

@test "of a MODEL on the Hub, only headers, configuration and tokenizer are fetched" {
    for shard in 1 2; do
        views_tool write "src/model-0000$shard-of-00002.safetensors" "w$shard f16 [4000000] 9"
    done
    echo '{"weight_map": {"w1": "model-00001-of-00002.safetensors", "w2": "model-00002-of-00002.safetensors"}}' \
        >src/model.safetensors.index.json
    echo '{"version": "1.0"}' >src/tokenizer.json
    mkdir src/additional_chat_templates
    echo '{{ tools }}' >src/additional_chat_templates/tools.jinja
    views_tool write run/model.safetensors 'net.w1 f16 [4000000] 1' 'net.w2 f16 [4000000] 2'
    weightfs export run out -o like=hf://test/model
    assert_at_most "$(bytes_sent)" 1000000
    assert_equal "$(entries out)" "$(rm src/data.bin && entries src)"
    for file in config.json tokenizer.json additional_chat_templates/tools.jinja; do
        cmp "out/$file" "src/$file"
    done
    weightfs diff run out -o rename=net.:
}
