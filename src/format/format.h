/* Weight formats: bytes in, tensors out. */
#ifndef FORMAT_FORMAT_H
#define FORMAT_FORMAT_H

#include "format/model.h"
#include "util/json.h"

/* The most bytes of one header, JSON document or pickle. */
#define HEADER_BYTES_MAX ((uint64_t)256 << 20)

struct format;

/* The parse of one file. The caller sets the first group and zeroes the rest. */
struct parse {
    struct arena *arena; /* for all that the tensors point to */
    struct source *source;
    const char *name;      /* the file name that it goes by, which for a blob is not its path */
    struct json_span json; /* for format_parse_json: the whole file, validated */
    tensor_list *tensors;  /* appended to */
    const struct neighbours *neighbours;
    void *context;
    /*
     * The file at a path that this one gives. A file that is missing, or that the path may not
     * reach, is still a source, whose opens fail with the cause. NULL when memory runs out.
     */
    struct source *(*sibling)(void *context, const char *path);
    /* Reports what is wrong with a part of the file. The callee puts the file's path in front. */
    void (*problem)(void *context, const char *text);

    const struct format *format;
    struct buf metadata; /* one JSON value, or empty; the caller frees it */
    bool incomplete;     /* a tensor that the file holds could not be listed */
    /* Set by one part of a split GGUF. */
    uint32_t part; /* from 0 */
    uint32_t parts;
    uint64_t tensors_in_all_parts;

    /* Budgets, private to this folder. */
    size_t first_tensor;
    uint64_t name_bytes;
    uint64_t bad_records;
    uint64_t siblings;
    uint64_t strings;
    bool metadata_dropped;
};

/* From this rank on, a format never takes a name or the main place from one before it. */
enum {
    RANK_LAST = 100
};

struct format {
    const char *name; /* "format" in index.json */
    int rank;         /* the lowest wins a contested name; 0 is the tensor cache */
    /* A binary format has sniff, which gets the file's first bytes. A JSON one has matches. */
    bool (*sniff)(const struct parse *parse, const uint8_t *head, size_t length);
    bool (*matches)(struct json_span document);
    /* One that makes a checkpoint of a whole folder says which file names give that away. */
    bool (*marks_folder)(const char *name);
    int (*parse)(struct parse *parse, struct error *error);
};

/* Whether a file of this name may be a binary weight file, or a kind that is refused by name. */
bool format_wants_binary(const char *name);
/* Whether a file of this name is by convention the index of a JSON format. */
bool format_wants_json(const char *name);

/*
 * Both return 0 and leave parse->format NULL if the file is simply something else. They return -1,
 * having added no tensor, if it is damaged, unsupported, past a limit or a Git LFS pointer; the
 * error does not name the file.
 */
int format_parse_binary(struct parse *parse, struct error *error);
int format_parse_json(struct parse *parse, struct error *error);
int format_parse_as(const struct format *format, struct parse *parse, struct error *error);

#endif
