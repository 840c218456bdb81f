/* What every parser does with its findings: tensors, bad records and metadata. */
#ifndef FORMAT_ENTRY_H
#define FORMAT_ENTRY_H

#include "format/format.h"

enum {
    INCIDENTAL_ELEMENTS_MAX = 64 /* a larger constant of a graph may be a weight */
};

/* A tensor being described. */
struct entry {
    const char *name; /* borrowed */
    size_t name_length;
    enum dtype type;
    size_t rank; /* may pass the size of shape, until entry_measure has accepted it */
    uint64_t shape[TENSOR_RANK_MAX];
    struct source *source; /* where the bytes start; NULL for the file being parsed */
    uint64_t count;        /* these two are set by entry_measure */
    uint64_t bytes;
};

/* A row of the table of a format that numbers its types. */
struct numbered_type {
    uint32_t number;
    enum dtype type;
};

/* False if the table has no such number. */
bool entry_set_type(struct entry *entry, const struct numbered_type *table, size_t rows,
                    uint64_t number);
void entry_add_dimension(struct entry *entry, uint64_t size);

/* Returns 1 if the entry is within the limits, 0 having reported that it is not, or -1. */
int entry_measure(struct parse *parse, struct entry *entry);

/* Lists a measured entry. data is NULL if memory ran out. */
int entry_add(struct parse *parse, const struct entry *entry, const struct reader *data);

/*
 * These report a problem as "tensor NAME " and the text. They return 0 unless the whole file must
 * be given up.
 */

/* A measured entry that contradicts its file: it is listed, and fails to open. */
int entry_broken(struct parse *parse, const struct entry *entry, const char *format, ...)
    PRINTF_LIKE(3);
/* One whose file holds another number of bytes for it than its shape needs. */
int entry_missized(struct parse *parse, const struct entry *entry, uint64_t held, uint64_t needed);
/* As entry_broken, for a tensor that has been listed already. */
int tensor_break(struct parse *parse, struct tensor *tensor, const char *format, ...)
    PRINTF_LIKE(3);
/* An entry that cannot be listed, which leaves the checkpoint incomplete. */
int entry_drop(struct parse *parse, const struct entry *entry, const char *format, ...)
    PRINTF_LIKE(3);
/* An array of strings or objects. No weight is lost with it. */
int entry_not_numbers(struct parse *parse, const struct entry *entry);

/* Lists a measured entry as failing for a reason that has been reported once for many. */
int entry_unreadable(struct parse *parse, const struct entry *entry, const char *reason);

/* Reports a problem of this kind, however many others there have been. */
void parse_report(struct parse *parse, enum problem_kind kind, const char *format, ...)
    PRINTF_LIKE(3);
/* Reports a problem that is not one tensor's, and counts it as a bad record. */
void parse_problem(struct parse *parse, const char *format, ...) PRINTF_LIKE(2);
/* The same for a file that it names and that ends too soon. */
void parse_unfinished(struct parse *parse, const char *format, ...) PRINTF_LIKE(2);
/* Reports a fault that puts every offset in doubt. The tensors stay listed, and fail to open. */
int parse_distrust(struct parse *parse, const char *reason);
/* Reports that the file ends before its data does, and has its tensors wait for the rest. */
void parse_cut_short(struct parse *parse, uint64_t whole_size);

/* A file that an index places tensors in. If it is lost or short, only those that need it fail. */
struct data_file {
    struct source *source; /* from parse->sibling */
    bool reported;
};

/*
 * A range of the file, as reader_slice gives. If the range is not all there, the checkpoint is
 * incomplete, and that is reported once for the file.
 */
const struct reader *data_file_slice(struct parse *parse, struct data_file *file, uint64_t offset,
                                     uint64_t size);

/* Appends a JSON value: all of the metadata, or that of the member just started. */
void metadata_json(struct parse *parse, struct json_span value);
/* Starts a member. The caller appends its value to the buffer, which is NULL past the limit. */
struct buf *metadata_key(struct parse *parse, const char *key, size_t length);

/* After a parser has succeeded: ends and limits the metadata, and sums up unnamed problems. */
int parse_finish(struct parse *parse);

#endif
