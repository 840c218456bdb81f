/* What OCDBT's manifests and nodes have in common: an envelope, and lists stored as columns. */
#ifndef FORMAT_ORBAX_NODE_H
#define FORMAT_ORBAX_NODE_H

#include "format/cursor.h"
#include "util/arena.h"

#define OCDBT_MANIFEST_MAGIC "\x0c\xdb\x3a\x2a"
#define OCDBT_NODE_MAGIC "\x0c\xdb\x20\xde"
#define OCDBT_MALFORMED "is damaged: its OCDBT index is malformed"

enum {
    OCDBT_INDEX_BYTES_MAX = 1 << 30, /* all of a store's nodes, decoded */
    OCDBT_KEYS_MAX = 8000000,
};

struct text {
    const char *bytes; /* followed by a NUL */
    size_t length;
};

/* A file that a node refers to. */
struct node_file {
    struct text path; /* from the manifest's folder */
    size_t base;      /* how much of that goes before the paths in a node that lies in the file */
};

/* The first failure shows in the cursor. From then on, these functions give NULL or nothing. */
struct node {
    struct buf body;
    struct cursor cursor; /* over the body */
    struct arena arena;   /* for all that is read from it */
    uint64_t *budget;     /* the bytes that the store's index may still take */
    struct node_file *files;
    uint64_t file_count;
};

/* Reads a range of a file, and checks its CRC-32C. Close the node whatever happens. */
void node_open(struct node *node, struct source *source, uint64_t offset, uint64_t length,
               const char *magic, uint64_t *budget, struct error *error);
void node_close(struct node *node);

/* The length of a list. */
uint64_t node_count(struct node *node);
uint64_t *node_column(struct node *node, uint64_t count);

/*
 * Each string of a list is the start of the one before it, and a suffix. First come those two
 * lengths; then, in most lists, a column of something else; then the suffixes.
 */
struct string_lengths {
    uint64_t count;
    uint64_t *shared;
    uint64_t *suffixes;
};

struct string_lengths node_string_lengths(struct node *node);
/* Each has the prefix put before it. */
struct text *node_strings(struct node *node, struct string_lengths lengths, struct text prefix,
                          struct arena *arena);

/* Fills in node->files. */
void node_read_files(struct node *node, struct text prefix);
const struct node_file *node_file(struct node *node, uint64_t number);

#endif
