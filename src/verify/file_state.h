/* The verdict on one version of a file under one set of claims, and the steps that reach it. */
#ifndef VERIFY_FILE_STATE_H
#define VERIFY_FILE_STATE_H

#include "verify/audit.h"
#include "verify/internal.h"
#include "verify/shards.h"

/* All that is claimed of a path, without repeats. The claims on the whole file come first. */
struct claim_set {
    claim_list list;
    struct seal_table table; /* not held */
    bool overclaimed;
    uint64_t stamp; /* 0 if there is none */
};

struct file_state {
    /* Fixed. */
    struct ledger *ledger;
    struct arena arena;
    const char *path;
    const char *link;
    const char *refusal;
    struct identity identity;
    struct version *version; /* NULL if no file is there */
    claim_list claims;
    uint64_t stamp;
    struct seal_table table;
    const struct claim *digest_claim; /* the one that counts, or NULL */
    const struct claim *size_claim;
    bool hashed;           /* some digest is to be checked */
    bool covered;          /* every byte is under one */
    bool by_blocks;        /* the seal's table settles every claim */
    struct shards *shards; /* if it is checked shard by shard */
    bool exempt;
    bool shown;
    struct inode *inode; /* if it is hashed */

    /* Under the ledger's lock. */
    size_t references;
    LIST_ENTRY(file_state) in_list; /* among the states of its inode, or those to be freed */
    bool judged;
    bool checking;
    enum source_state state;
    char *reason;
    bool pointer;        /* a Git LFS pointer */
    bool header_changed; /* for some store; the file itself may be sound */
    bool gone;           /* it has been deleted, but the tree is to stay as it is */
    struct proof *proof;
    const char *method;
    unsigned passes;
    struct problems problems;
    struct {
        struct map records; /* in the arena, by their struct checksum */
        size_t held;
        size_t failed;
        atomic_bool loaded; /* from a receipt */
    } checksums;
    atomic_uint_fast64_t progress;
};

/* claims.c. An error has the cause alone. */
/* Under the ledger's lock. The caller frees the list. False when memory runs out. */
bool claims_gather(const struct source *source, struct claim_set *set);
bool claims_have_digest(const claim_list *claims);
/* Adds the kinds of digest that are claimed of the whole file, under any of its names. */
void claims_want_kinds(const struct file_state *state, bool wanted[DIGEST_KINDS]);
int claims_agree(const struct file_state *state, struct error *error);
int claims_fit_size(const struct file_state *state, bool pointer, struct error *error);
/* Fails, saying that the proof lacks this one. */
int claim_mismatch(const struct claim *claim, const struct proof *proof, struct error *error);
/* Whether the proof has every claimed digest. */
int claims_hold(const struct file_state *state, const struct proof *proof, struct error *error);

/* file_state.c. Both give NULL when memory runs out. */
/* The state that the source keeps from now on. Its store goes stale if the claims change. */
struct file_state *source_state(struct source *source);
/* The same, held, but without tying the source to it. */
struct file_state *source_state_hold(struct source *source);
void state_release(struct file_state *state);
/* Under the ledger's lock. If that was the last reference, it joins the list for states_free. */
void state_drop(struct file_state *state, struct dropped_states *dropped);
void states_free(struct dropped_states *dropped);

/* judge.c */
/* Reaches the verdict unless there is one, and fails if it is one against the whole file. */
int state_judge(struct file_state *state, struct error *error);
/* The same, if stat alone shows that the verdict is against the file. */
void state_judge_if_plainly_bad(struct file_state *state);
/* Checks a streamed file once all of it has been fetched. */
int state_follow_stream(struct file_state *state, struct error *error);
/* 1 for a Git LFS pointer, 0 for anything else. */
int state_is_pointer(const struct file_state *state, struct error *error);
/* Records and logs a failure. Under the ledger's lock. */
void state_mark_failed(struct file_state *state, enum source_state verdict, const char *reason);
/* A block is not what the proof says. Fills error. */
void state_report_bad_block(struct file_state *state, struct proof *proof, uint64_t block,
                            struct error *error);
/* Fails with the recorded reason if the whole file is out of use. Under the ledger's lock. */
int state_usable(const struct file_state *state, struct error *error);
/* Drops the kept copy of a remote range. True if it is worth fetching and checking again. */
bool state_refetch(const struct file_state *state, uint64_t offset, uint64_t length);

/* checksum.c */
void checksums_free(struct file_state *state);
/* Adds the ranges that have failed, in no order. False when memory runs out. */
bool checksums_list_damage(struct file_state *state, range_list *damage);

/* pass.c. Reads a whole file once, for the claims on all its names. measure may be NULL. */
struct proof *hash_pass(struct file_state *state, struct measure *measure, struct error *error);

/* check.c */
typedef int (*check_work)(void *context, size_t index, struct error *error);
/*
 * Does the work for each index on all processors, and gives the first error. With a log, one
 * failure stops no other, and those that are no verdict are logged.
 */
int check_in_parallel(size_t count, check_work work, void *context, struct log *log,
                      struct error *error);
typedef VEC(struct file_state *) state_list;
/* Judges them so. */
int states_judge(state_list *states, struct log *log, struct error *error);

#endif
