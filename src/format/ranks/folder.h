/* What the formats that keep a file for each rank share: finding those files, and doing without. */
#ifndef FORMAT_RANKS_FOLDER_H
#define FORMAT_RANKS_FOLDER_H

#include "format/entry.h"

enum {
    RANKS_MAX = 131072,
    PIECES_MAX = 8000000,    /* of all the tensors in one folder */
    PIECE_NAME_MAX = 4096,   /* a pickle can repeat a name a million times, for two bytes each */
    MISSING_NAMED_MAX = 100, /* one name can promise a hundred thousand files */
};

/* Visits the names of the files beside the one being parsed. */
int folder_visit(struct parse *parse, int (*visit)(void *, const char *, struct error *),
                 void *context);

/* How many ranks saved a checkpoint whose files do not say. */
struct rank_count {
    uint64_t ranks; /* the caller sets the most that the names show, */
    bool unlisted;  /* and whether some file is in no manifest */

    bool given;        /* by ranks=, so that each of them should have its files */
    const char *doubt; /* NULL, or why there may have been more, which has been reported */
};

int folder_settle_ranks(struct parse *parse, struct rank_count *count);

/* Adds to a count of pieces, and fails past the limit. */
int folder_count_pieces(uint64_t *pieces, uint64_t more, struct error *error);

/* One file of the folder. */
struct rank_file {
    struct source *source;
    const char *lost; /* NULL, or why it cannot be used, as "NAME: is missing" */
};

/* Makes the file part of the checkpoint, whether it is there or not. */
int rank_file_find(struct parse *parse, const char *name, struct rank_file *file);
/* The parse of such a file, whose tensors go to a list of their own. */
struct parse rank_file_parse(const struct parse *outer, const struct rank_file *file,
                             tensor_list *tensors);
/* Reports the error of that parse, and counts the file as lost. Fails only for lack of memory. */
int rank_file_lose(struct parse *parse, struct rank_file *file);

#endif
