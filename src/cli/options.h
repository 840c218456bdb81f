/* The tables of commands and options, which drive parsing, help and completion. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "cli/cli.h"

struct command {
    const char *name;
    int (*run)(struct invocation *invocation);
    const char *operands;
    size_t fewest;
    size_t most;
    size_t paths; /* how many of the operands, from the first, are paths on disk */
    bool shards;  /* it can show safetensors/, which shard= cuts */
    const char *summary;
    const char *details;  /* whole lines */
    const char *examples; /* whole lines */
};

/* NULL past the last. The first is mount, whose name may be left out. */
const struct command *command_at(size_t index);
const struct command *command_named(const char *name);

enum value_paths {
    PATHS_NONE,
    PATHS_FILES,
    PATHS_FOLDERS
};

/* One use of an option. */
struct given {
    const struct option_spec *spec;
    struct invocation *invocation;
    char *value; /* may be changed and kept */
    struct error *error;
};

/* A flag, whose name starts with "-", or an option of -o. */
struct option_spec {
    const char *name;
    const char *value; /* as help shows it; NULL if it takes none */
    const char *help;
    /* Stores the value. The caller puts the option's name before an error. */
    int (*take)(const struct given *given);
    size_t field;         /* in struct invocation, for a function that several options share */
    char letter;          /* a flag's short form, or 0 */
    const char *commands; /* those that take a flag; NULL for all */
    const char *words;    /* values to offer, separated by spaces */
    bool views;           /* its value is a list of views */
    enum value_paths paths;
};

enum {
    OPTIONS_MAX = 64
};

/* NULL past the last. */
const struct option_spec *option_at(size_t index);
/* The name need not end in a NUL. NULL if there is none. */
const struct option_spec *option_named(const char *name, size_t length);
bool option_is_flag(const struct option_spec *spec);
bool command_takes(const struct command *command, const struct option_spec *spec);
/* Appends the values to offer, separated by spaces. */
void option_put_words(struct buf *out, const struct option_spec *spec);

/* Gives every option its default. Free the invocation's arena and fuse_options when done. */
void start_options(struct invocation *invocation);
/* value is NULL for an option that takes none. */
int take_option(const struct option_spec *spec, struct invocation *invocation, char *value,
                struct error *error);
/* Once all have been taken: finds the cache, and refuses options that contradict each other. */
int finish_options(struct invocation *invocation, struct error *error);

/* Appends the help of a command, or with NULL that of the program. */
void put_help(struct buf *out, const struct command *command);
/*
 * Appends what may stand for the last of these words, for the scripts in contrib/completion. The
 * first line is "files", "folders" or "words", a tab, and the start of the word that is settled.
 * Each other line is a way to go on from there, a tab, and what it means.
 */
void put_completions(struct buf *out, char *const *words, size_t count);

/* ---- option_values.c ---- */

typedef int option_taker(const struct given *given);

/* These set the row's field: a bool, a string, a double, a size_t, and a uint64_t twice. */
option_taker take_switch, take_text, take_tolerance, take_count, take_size, take_shard;
/* Sets the row's bool if the value is the first of its words, and clears it for another. */
option_taker take_first_word;

option_taker take_part, take_verify, take_pin, take_map, take_exclude, take_views, take_quant,
    take_rename, take_dtype, take_average, take_ignored_key, take_decay, take_lora, take_rescan,
    take_prefetch;

#endif
