/* What manifests say besides their claims: checkpoints, names, an average, a dataset. */
#ifndef MANIFEST_FINDINGS_H
#define MANIFEST_FINDINGS_H

#include "util/json_writer.h"
#include "util/map.h"
#include "verify/source.h"

struct listed_checkpoint {
    struct source *file;
    struct source *manifest;
    bool has_count;
    uint64_t tensor_count;
};

/* A blob, under the name that its manifest gives it. */
struct alias {
    const char *path;
    struct source *file;
    struct source *manifest;
    const char *tensor; /* if not NULL, the real name of the blob's one tensor, "data" */
};

struct average_member {
    const char *path; /* as written */
    bool has_step;
    uint64_t step;
    double weight; /* finite; 1 unless the record gives another */
};

struct average_record {
    struct source *source;
    const char *folder;
    const char *json;
    bool refused;   /* its members are shown, but not their mean */
    bool has_decay; /* a moving average, in which every weight is 1 */
    double decay;   /* from 0 to 1 */
    struct average_member *members;
    size_t count;
};

struct dataset_shard {
    const char *path; /* as listed */
    uint64_t rank;
};

struct dataset_record {
    struct source *source;
    const char *folder;
    const char *source_root; /* where the shards were, or NULL */
    const char *json;
    VEC(struct dataset_shard) shards;
};

/* The members of summary.json that the manifest alone settles. */
void dataset_write_facts(struct json_writer *json, const struct dataset_record *record);

/* What the manifests of one SOURCE have said, besides the claims that went to the store. */
struct findings {
    size_t claims;
    bool release;
    VEC(struct listed_checkpoint) checkpoints;
    VEC(struct alias) aliases;
    struct average_record average; /* absent if its source is NULL */
    struct dataset_record dataset;
    /* Of a signature that has been verified: */
    const char *signer;     /* for people, and not escaped */
    struct map ignored;     /* the paths that it leaves out */
    bool omits_empty_files; /* it lists ranges, of which an empty file has none */
};

/* Whether a verified signature leaves out this path of SOURCE, or it is one of git's own. */
bool findings_ignore(const struct findings *findings, const char *path);
void findings_free(struct findings *findings);

#endif
