# shellcheck shell=bash
# bash completion for weightfs. The program says what may come next; see src/cli/options.h.

_weightfs() {
    local cur prev words cword lines kind settled offer
    _init_completion -n =: || return
    mapfile -t lines < <("${words[0]/#\~/$HOME}" --complete "${words[@]:1:cword-1}" "$cur" 2>/dev/null)
    IFS=$'\t' read -r kind settled <<<"${lines[0]-}"

    # Readline replaces only the text that follows the last "=" or ":".
    local kept=${cur%"${cur##*[=:]}"}
    cur=${cur#"$settled"}
    case $kind in
    files) _filedir ;;
    folders) _filedir -d ;;
    esac
    for offer in "${lines[@]:1}"; do
        [[ $offer != "$cur"* ]] || COMPREPLY+=("${offer%%$'\t'*}")
    done
    COMPREPLY=("${COMPREPLY[@]/#/"$settled"}")
    COMPREPLY=("${COMPREPLY[@]#"$kept"}")
    [[ $prev != -o ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -F _weightfs weightfs
