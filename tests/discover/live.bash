# shellcheck shell=bash
# For the tests of a SOURCE that changes, or that is too large to read at once.

# save PATH LETTER [BYTES]: a safetensors file whose one tensor, w, is that letter over and over.
save() {
    local size=${3:-8} header
    header="{\"w\":{\"dtype\":\"U8\",\"shape\":[$size],\"data_offsets\":[0,$size]}}"
    mkdir -p "$(dirname "$1")"
    {
        printf '%b' "\\x$(printf %02x ${#header})\\0\\0\\0\\0\\0\\0\\0"
        printf %s "$header"
        head -c "$size" /dev/zero | tr '\0' "$2"
    } >"$1"
}

# serves FOLDER LETTER: a quiet test, for wait_until.
serves() {
    [ "$(head -c 8 "$1/params/w.u8" 2>/dev/null)" = "$2$2$2$2$2$2$2$2" ]
}

is_latest() {
    [ "$(readlink mnt/latest)" = "checkpoints/$1" ]
}

is_absent() {
    [ ! -e "$1" ] && [ ! -L "$1" ]
}

# holds_open TEXT: the daemon has a descriptor for such a path.
holds_open() {
    find "/proc/$DAEMON_PID/fd" -lname "*$1*" 2>/dev/null | grep -q .
}

not() {
    ! "$@"
}
