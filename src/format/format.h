/* Weight formats: bytes in, tensors out. */
#ifndef FORMAT_FORMAT_H
#define FORMAT_FORMAT_H

#include "format/model.h"
#include "format/names.h"
#include "util/json_writer.h"
#include "verify/store.h"

/* The most bytes of one header, JSON document or pickle. */
#define HEADER_BYTES_MAX ((uint64_t)256 << 20)

#define DOWNLOAD_AGAIN "download or copy it again"

/* The parse of one file. The caller sets the first group and zeroes the rest. */
struct parse {
    struct arena *arena; /* for all that the tensors point to */
    struct error *error; /* takes the failure that ends the parse */
    struct source *source;
    uint64_t start; /* these bytes of it are the file: all, unless it is a member of another */
    uint64_t end;
    const char *name;      /* the file name that it goes by, which for a blob is not its path */
    struct json_span json; /* for format_parse_json: the whole file, validated */
    bool ambiguous;        /* that name is the only reason for looking at it, and a weak one */
    tensor_list *tensors;  /* appended to */
    const struct neighbours *neighbours;
    void *context;
    /*
     * The file at a path that this one gives. A file that is missing, or that the path may not
     * reach, is still a source, whose opens fail with the cause. NULL when memory runs out.
     */
    struct source *(*sibling)(void *context, const char *path);
    /* Reports what is wrong with a part of the file. The callee puts the file's path in front. */
    void (*problem)(void *context, const struct source *file, enum problem_kind kind,
                    const char *text);

    const struct format *format;
    const struct quantizer *quantizers;
    const struct attachment *attachments;
    struct buf metadata; /* one JSON value, or empty; the caller frees it */
    bool incomplete;     /* a tensor that the file holds could not be listed */
    bool unfinished;     /* it was refused for being cut, empty or a stand-in for the weights */
    const char *remark;  /* as in struct model; static */
    uint64_t tensors_in_all_parts; /* if the file says that it is one of several, or 0 */

    /* Budgets, private to this folder. */
    size_t first_tensor;
    uint64_t name_bytes;
    uint64_t bad_records;
    uint64_t siblings;
    uint64_t strings;
    struct json_writer metadata_members;
    bool metadata_dropped;
    bool member_cut; /* its data would run on into what follows it in its container */
};

enum {
    HEAD_BYTES = 512 /* how much of a file chooses its parser */
};

/* All that is particular to a format. Only name, rank, parse and a way to be found are needed. */
struct format {
    const char *name; /* "format" in index.json */
    int rank;         /* the lowest wins a contested name */

    /* ---- Its file names. A list is of words with spaces between them. ---- */

    const char *extensions; /* of its weight files, in any case */
    /* For names that the last extension does not settle, such as those of its indexes. */
    enum file_role (*role)(const char *name);
    /* One that makes a checkpoint of a whole folder says which file names give that away. */
    bool (*marks_folder)(const char *name);
    /* The other files that belong to a folder which it has marked. */
    bool (*is_part)(const char *name);
    /* What to say of a file that only its index can explain, when it is found alone; or NULL. */
    const char *(*remark)(const char *name);
    /* What a weight file with such a name must be, as in "is not a GGUF file". */
    const char *promise;
    const char *long_extension;  /* one with a dot in it, which a stem loses whole */
    const char *shard_extension; /* the X of a shard index named STEM.X.index.json */
    /* How its parts are named, if any one of them, given as SOURCE, stands for them all. */
    const char *parts_named;
    const char *stems; /* that stand for a folder, best first, ahead of "model" and its like */
    bool nests; /* it keeps within parse->start and end, so it can be a member of a container */
    bool index_renames; /* its shard indexes spell names in their own way, so only count */
    bool any_stem;      /* it can stand for its folder whatever it is called */
    bool external_data; /* its content names other files, in subfolders too, and may claim them */

    /* ---- Its content ---- */

    /* A binary format has sniff, which gets the file's first bytes. A JSON one has matches. */
    bool (*sniff)(const struct parse *parse, const uint8_t *head, size_t length);
    bool (*matches)(const struct parse *parse);
    /* How long the header is that begins so; the headers of shards are then fetched at once. */
    uint64_t (*header_length)(const uint8_t *head, size_t length);
    int (*parse)(struct parse *parse);
};

/* Every format, and then NULL. */
extern const struct format *const formats[];

/* The format that a weight file of this name must have, or NULL if the name promises nothing. */
const struct format *format_promised(const char *name);

/*
 * These return 0 and leave parse->format NULL if the file is simply something else. They return -1,
 * having added no tensor, if it is damaged, unsupported, past a limit or a Git LFS pointer; the
 * error does not name the file.
 */
int format_parse_binary(struct parse *parse);
int format_parse_json(struct parse *parse);
int format_parse_as(const struct format *format, struct parse *parse);

/*
 * The parse of "size" bytes of the outer one's file, for format_parse_binary. Its tensors go to the
 * same list, with their own names. The caller frees its metadata, and heeds its "incomplete".
 */
struct parse parse_of_member(const struct parse *outer, const char *name, uint64_t start,
                             uint64_t size);

/*
 * Returns 0, for a parser that finds the file to be something else after all. The formats after it
 * are then tried, unless it gives a remark.
 */
int parse_pass_over(struct parse *parse, const char *remark);

/* For a sniff: whether a file's first bytes have this text at an offset, or anywhere. */
bool head_has_at(const uint8_t *head, size_t length, size_t offset, const char *magic);
bool head_mentions(const uint8_t *head, size_t length, const char *text);

/* Whether there is a file of this name beside the one that is being parsed. */
bool parse_has_beside(const struct parse *parse, const char *name);

/* As fail, for a file that a download did not finish, or that only stands in for the weights. */
#define fail_unfinished(parse, ...) ((parse)->unfinished = true, fail((parse)->error, __VA_ARGS__))

#endif
