/* Checks, and the states that they leave. Any thread may ask. */
#ifndef VERIFY_CHECK_H
#define VERIFY_CHECK_H

#include "source/access.h"
#include "verify/store.h"

enum source_state {
    STATE_PENDING,
    STATE_VERIFIED,
    STATE_FAILED,
    STATE_MISSING,
    STATE_STREAMED,
    STATE_UNHASHED
};

struct source_status {
    enum source_state state;
    char reason[ERROR_TEXT_MAX]; /* may be "" */
    bool checking;
    bool header_unchecked; /* what was parsed has yet to be compared with checked bytes */
    uint64_t checked_bytes;
    uint64_t size;
    size_t checksums_held; /* of the format's own */
    size_t checksums_failed;
    unsigned passes;    /* how often this version has been hashed whole under this name */
    bool claimed;       /* something lists it */
    bool hashed;        /* it has a digest that counts */
    bool exempt;        /* the trusted manifest lets it go without one */
    const char *origin; /* of that digest, or NULL; it lasts as long as the source */
    const char *method; /* "hash", "receipt" or "seal" once a check has begun to pass, or NULL */
};

const char *state_name(enum source_state state);
void source_status(struct source *source, struct source_status *status);
/* Adds what checks have found wrong besides the file itself, such as its table in a seal. */
void source_give_problems(struct source *source, struct problems *into);
/* Whether it has a digest that counts. */
bool source_vouched_for(struct source *source);
/* Whether a signature lets it be served without one, and it is not empty. */
bool source_is_exempt(struct source *source);

/* What tells one version of a file, under one set of claims, from another. */
struct source_stamp {
    struct identity identity;
    uint64_t claims;
};

bool source_stamp_equal(const struct source_stamp *a, const struct source_stamp *b);

struct source_facts {
    struct source_stamp stamp;
    uint64_t size; /* that it is served with */
    bool doubtful; /* it is missing, or not of that size */
    bool hashed;   /* it has a digest that counts */
};

int source_facts(struct source *source, struct source_facts *facts, struct error *error);
/* Whether it is there, as long as its header says, not known to be bad, and not being written. */
bool source_is_whole(struct source *source);

/*
 * Checks all that an open needs, once however many are waiting, and sorts the list. The sources may
 * be of several stores. Fails with ESTALE if one is no longer the file at its path; its store is
 * then stale. Remote files that do not fit in the cache together are checked as each is first read.
 */
int needs_check(need_list *needs, struct error *error);
/*
 * The same for a caller who cannot try again. It goes on with a file that has only new times, if a
 * digest guards every byte.
 */
int needs_check_finally(need_list *needs, struct error *error);
/* Keeps the files that checked needs read from open. If it fails, none is kept. */
int needs_pin(const need_list *needs, struct error *error);
void needs_unpin(const need_list *needs);
/* Whether the state of one of the files says why they fail. */
bool needs_have_failed(const need_list *needs);
/* How many bytes of such files can be checked before the first has to be fetched again. */
uint64_t source_room(const struct source *source);
/* Checks a file that is likely to be opened soon, if it would be hashed whole. */
void source_check_early(struct source *source);

/* Whether the visitor could read what has its path; and, once it is checked, the very file. */
bool source_path_readable_by(const struct source *source, const struct visitor *visitor);
bool source_readable_by(struct source *source, const struct visitor *visitor);

#endif
