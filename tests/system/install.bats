#!/usr/bin/env bats
# make install and uninstall, and what they install: the manual and the completions.

load ../helpers

# The build is up to date, and an outer make's job server is not ours to use.
make_target() {
    MAKEFLAGS='' make -s -C "$BUILD_DIR" "$@" DESTDIR="$WORK/root" prefix=/usr
}

# complete_in_bash WORD...: what bash offers for the last word.
complete_in_bash() {
    local library=/usr/share/bash-completion/bash_completion
    [ -e $library ] || cannot_run "bash-completion is not installed"
    bash -s $library "$TOP_DIR/contrib/completion/weightfs.bash" "$@" <<'END' | sort | xargs
source "$1"
source "$2"
COMP_WORDS=(weightfs "${@:3}")
COMP_CWORD=$(($# - 2)) COMP_LINE=${COMP_WORDS[*]} COMP_POINT=${#COMP_LINE}
_weightfs
printf '%s\n' "${COMPREPLY[@]}"
END
}

# complete_in_zsh LINE: the line as it stands after Tab, in an interactive zsh on a terminal.
complete_in_zsh() {
    cat >.zshrc <<END
fpath=('$TOP_DIR/contrib/completion' \$fpath)
autoload compinit && compinit -u -D
report() { print -r -- "\$BUFFER" >line; exit }
zle -N report && bindkey -e '^T' report
PS1=ready
END
    ZDOTDIR=$WORK zsh -fs "$1" <<'END'
zmodload zsh/zpty
zpty shell zsh -di
zpty -r shell screen '*ready*'
zpty -wn shell "$1"$'\t\C-t'
zpty -r shell >/dev/null
END
    cat line
}

@test "install puts each part in its place, and uninstall takes them all away" {
    make_target install
    for part in bin/weightfs share/man/man1/weightfs.1 share/doc/weightfs/{README.md,docs/recipes.md} \
        share/bash-completion/completions/weightfs share/zsh/site-functions/_weightfs \
        lib/systemd/system/weightfs@.service; do
        [ -s "root/usr/$part" ] || fail "$part was not installed"
    done
    copy_example
    root/usr/bin/weightfs extract src out
    assert_example_served out
    make_target uninstall
    assert_equal "$(find root ! -type d)" ''
}

@test "the manual describes every command, flag and option of the help" {
    commands=$(weightfs --complete '' | tail -n +2 | cut -f1)
    words=$({
        weightfs --help
        for command in $commands; do weightfs "$command" --help; done
    } | grep -oP '^  (-\w, )?-?\K[-a-z_][-a-z_0-9]*' | sort -u)
    assert_contains "$commands" mount diff
    assert_contains "$words" -json verify follow_symlinks
    for word in $commands $words; do
        [[ $word = weightfs ]] || grep -qE "^\.(It|Op) .*(Cm|Fl|\|) $word( |$)" "$TOP_DIR/man/weightfs.1" ||
            fail "the manual has no entry for $word"
    done
}

@test "bash completes commands, flags, options and their values" {
    assert_equal "$(complete_in_bash s)" 'seal show stats'
    assert_equal "$(complete_in_bash extract --f)" --force
    assert_equal "$(complete_in_bash ls -o ma)" 'manifest= map='
    assert_equal "$(complete_in_bash ls -o allow_other,fo)" allow_other,follow_symlinks
    assert_equal "$(complete_in_bash ls -o verify=o)" 'off open'
    assert_equal "$(complete_in_bash ls -o cache=none,views=npy:s)" safetensors
    mkdir adapter
    assert_equal "$(complete_in_bash ls -o dtype=f16,lora=ad)" adapter
    assert_equal "$(complete_in_bash -o cache=none diff a b --at)" --atol
}

@test "zsh completes commands, flags, options and their values" {
    need_program zsh
    mkdir model
    assert_contains "$(complete_in_zsh 'weightfs ext')" 'weightfs extract'
    assert_contains "$(complete_in_zsh 'weightfs ls mod')" 'weightfs ls model'
    assert_contains "$(complete_in_zsh 'weightfs extract a b --f')" --force
    assert_contains "$(complete_in_zsh 'weightfs a b -o allow_other,verify=r')" verify=require
    assert_contains "$(complete_in_zsh 'weightfs a b -o views=npy:s')" views=npy:safetensors
    assert_contains "$(complete_in_zsh 'weightfs a b -o lora=mod')" lora=model
}
