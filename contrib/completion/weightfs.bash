# shellcheck shell=bash
# bash completion for weightfs

# _weightfs_offer PREFIX WORD COMPGEN-ARGUMENT...: adds each match for WORD, behind PREFIX.
_weightfs_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -P "$1" "${@:3}" -- "$2")
}

# Completes the last item of a comma-separated list. Readline replaces only the text that follows
# the last "=" or ":", so the part before it is cut from each match.
_weightfs_options() {
    local item=${1##*,} kept=${1%"${1##*[=:]}"}
    local value=${item#*=}
    case $item in
    verify=*) _weightfs_offer "${1%"$value"}" "$value" -W 'open require off' ;;
    views=*)
        value=${value##*:}
        _weightfs_offer "${1%"$value"}" "$value" -W 'params npy f32 safetensors'
        ;;
    quant=*)
        _weightfs_offer "${1%"$value"}" "$value" \
            -W 'q3f16_0 q3f16_1 q4f16_0 q4f16_1 q4f16_2 q4f32_0 q4f32_1 q4bf16_0 q4bf16_1'
        ;;
    cache=*) _weightfs_offer "${1%"$value"}" "$value" -d -W none ;;
    manifest=*) _weightfs_offer "${1%"$value"}" "$value" -f ;;
    *=*) ;;
    *)
        _weightfs_offer "${1%"$item"}" "$item" -W 'allow_other auto_unmount cache= exclude=
            follow_symlinks manifest= map= pin=sha256: quant= select= verify= views='
        ;;
    esac
    COMPREPLY=("${COMPREPLY[@]#"$kept"}")
    compopt -o nospace 2>/dev/null
}

_weightfs() {
    local cur prev words cword flags
    _init_completion -n =: || return

    case $prev in
    -o)
        _weightfs_options "$cur"
        return 0
        ;;
    --atol | --rtol) return ;;
    esac

    case ${words[1]} in
    ls | stats | verify) flags=--json ;;
    diff) flags='--atol --json --rtol' ;;
    extract) flags=--force ;;
    seal) flags=--output ;;
    cat) flags= ;;
    *) flags='-f --foreground --version' ;;
    esac
    if [[ $cur == -* ]]; then
        _weightfs_offer '' "$cur" -W "$flags -o --help"
    else
        _filedir
        ((cword > 1)) || _weightfs_offer '' "$cur" -W 'cat diff extract ls mount seal stats verify'
    fi
}

complete -F _weightfs weightfs
