/* Standard output, and tables on it. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include "analysis/subject.h"
#include "util/json_writer.h"

/* A zeroed one is ready. Once a write has failed, which is said, nothing more is written. */
struct output {
    struct buf text;
    int status;
    struct json_writer json;
    const char *failure; /* the command's own words for a status of 1 or 5; may stay NULL */
};

/*
 * Opens the object that is the whole of standard output. output_finish closes all that is still
 * open, and adds "error" if the command failed. A difference or a NaN that it found is no failure.
 */
struct json_writer *output_begin_json(struct output *output, enum json_layout layout);
/* The same whole document, for a command that failed before it wrote any. */
void output_failure(int status);

/* Writes the text if there is enough of it. False once a write has failed. */
bool output_flush(struct output *output);
/* Writes the rest and frees it. Returns the given status, unless the output has failed. */
int output_finish(struct output *output, int status);

enum {
    COLUMNS_MAX = 12
};

/*
 * Rows are held until there are many, to find the widths; those of later rows can only grow. A row
 * may end early, in a remark that widens no column.
 */
struct table {
    struct output *output;
    const char *heading; /* cells with a tab between them; one that starts with ">" is set right */
    struct buf rows;     /* the caller appends cells, with a tab between them */
    size_t widths[COLUMNS_MAX];
    bool begun;
};

/* False once a write has failed. */
bool table_end_row(struct table *table);
/* A table without rows prints nothing. */
void table_finish(struct table *table);

/* Appends the name, fit for a terminal, and after its checkpoint's if "qualified". */
void put_subject(struct buf *out, const struct subject *subject, bool qualified);
/* Appends "1 tensor" or "2,000 tensors". */
void put_count(struct buf *out, uint64_t count, const char *noun);
/* Appends a line that says how many tensors subject_is_incidental kept out of a table, if any. */
void put_left_out(struct buf *out, uint64_t count);

#endif
