/*
 * What weightfs and weightfs-fetch say to each other.
 *
 * The helper's standard input is a socket. It brings REMOTE_CALLS_MAX more sockets, the channels,
 * and after that anything on it, or its closing, ends the helper. A channel carries one call at a
 * time: a request and its text, then frames, the last of which is FRAME_DONE or FRAME_FAILED.
 */
#ifndef SOURCE_REMOTE_PROTOCOL_H
#define SOURCE_REMOTE_PROTOCOL_H

#include "source/remote/remote.h"
#include "util/sockets.h"

enum {
    PROTOCOL_VERSION = 3,
    BY_FILE_BYTES_MIN = 64 << 10, /* a shorter read may be of a header, which no digest guards */
    REQUEST_TEXT_MAX = 64 << 10,
    DIGEST_TEXT_SIZE = 76,
};

/* The text is a path, unless it says otherwise here. */
enum verb {
    /* Text: the URL, a NUL, the cache folder. Offset: cache_size. Length: prefetch. Data: a struct
       greeting, the root, a NUL, the name of the file. */
    VERB_START,
    VERB_LIST,      /* data: for each member, a record and its name with a NUL */
    VERB_STAT,      /* data: a record */
    VERB_READ,      /* data: the range */
    VERB_READ_ONCE, /* the same, but what is fetched is not kept */
    /* A digest guards all later reads, so the cache need not check them. Length: 1 if all of the
       file is about to be read. */
    VERB_GUARD,
    VERB_IS_WHOLE, /* data: a byte, 0 or 1 */
    VERB_FORGET,   /* data: a byte, 0 or 1 */
    VERB_CANCEL,   /* ends the call under way, if there still is one, and has no answer */
};

struct request {
    uint16_t version;
    uint16_t verb;
    uint32_t text_length;
    uint64_t offset;
    uint64_t length;
};

enum frame_kind {
    FRAME_DATA,
    FRAME_FILE, /* data that lies in a file: there follows a struct held, with the descriptor */
    FRAME_NOTE, /* a line for the log */
    FRAME_DONE,
    FRAME_FAILED, /* the error's text */
};

struct frame {
    uint32_t kind;
    int32_t code;     /* of the error */
    uint64_t length;  /* of the data or the text */
    uint64_t fetched; /* these two count bytes of files since the last frame */
    uint64_t cached;
};

/* A file of the cache has this range of the remote file, from "place" on. */
struct held {
    uint64_t start;
    uint64_t end;
    uint64_t place;
};

struct greeting {
    uint64_t room; /* of the cache */
    uint64_t partly_listed;
};

struct record {
    struct identity identity;
    uint32_t type; /* an enum file_type */
    char digest[DIGEST_TEXT_SIZE];
};

#endif
