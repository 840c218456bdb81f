#!/usr/bin/env bats
# The commands in the README, the manual and docs/ work, and print what the pages show.

load ../helpers
load ../system

# enter_page_folder NAME: what every page may assume.
enter_page_folder() {
    mkdir -p "$WORK/$1/mnt"
    cd "$WORK/$1" || return
    copy_example model
}

run_page() {
    need_fuse
    enter_page_folder "${1##*/}"
    python3 "$TOP_DIR/tests/run_docs.py" "$1"
    assert_equal "$(own_mounts)" ''
}

@test "the README's commands" {
    run_page "$TOP_DIR/README.md"
}

@test "the manual's commands" {
    run_page "$TOP_DIR/man/weightfs.1"
}

@test "the commands of every page in docs/" {
    for page in "$TOP_DIR"/docs/*.md; do
        [ "${page##*/}" = deployment.md ] || run_page "$page"
    done
}

@test "the deployment page's commands, as root" {
    need_namespaces
    enter_page_folder deployment
    in_private_system python3 "$TOP_DIR/tests/run_docs.py" "$TOP_DIR/docs/deployment.md"
}

@test "a page fails if a command fails, or prints something else" {
    page() { printf '%s\n' '```console' "$@" '```' >page.md; }
    page '$ echo one two three' 'one ... three'
    python3 "$TOP_DIR/tests/run_docs.py" page.md
    page '$ echo 10' '1'
    assert_fails_with 'the page shows' python3 "$TOP_DIR/tests/run_docs.py" page.md
    page '$ false' '$ true'
    assert_fails_with 'failed: false' python3 "$TOP_DIR/tests/run_docs.py" page.md
}

@test "every link between pages leads to a file, and the README lists every page" {
    for page in "$TOP_DIR/README.md" "$TOP_DIR"/docs/*.md; do
        while read -r link; do
            [ -e "${page%/*}/$link" ] || fail "$page links to $link, which is not there"
        done < <(grep -oP '\]\(\K[\w./-]+(?=[)#])' "$page")
    done
    for page in "$TOP_DIR"/docs/*.md; do
        grep -qF "(docs/${page##*/})" "$TOP_DIR/README.md" || fail "the README does not list $page"
    done
}
