/* What walk.c and module.c share. */
#ifndef FORMAT_PYTORCH_WALK_H
#define FORMAT_PYTORCH_WALK_H

#include "format/pytorch/pytorch.h"

/* A visit returns a mixture of these, or -1, which has every bit set and so survives an "or". */
enum {
    FOUND = 1,
    MET_CYCLE = 2
};

struct walk {
    struct torch *torch;
    struct buf name;
    uint64_t visits;
    uint64_t visits_max;
    size_t depth;
    size_t modules; /* on the path: state_dict() leaves a tensor's attributes out */
    bool
        in_attributes; /* of a tensor: from there, others' attributes and modules are not entered */
    VEC(struct value *) blocked;
};

/* Visits of a value, of the item whose key is at this place in a dict, and of all of its items. */
int walk_visit(struct walk *walk, struct value *value, struct step *path);
int walk_entry(struct walk *walk, const struct value *dict, size_t at, struct step *path);
int walk_dict(struct walk *walk, const struct value *dict, struct step *path);
/* False if the object is no module. Otherwise it has been visited, with this result. */
bool walk_module(struct walk *walk, const struct object *object, struct step *path, int *result);

/* These draw on the budget. Hashing a long name is more work than a visit. */
int walk_spend(struct walk *walk, uint64_t visits);
int walk_spend_on_name(struct walk *walk, const struct value *name);

bool torch_is_packed_weight(const struct object *object);

static inline bool text_in(const struct map *texts, const struct value *value)
{
    return value->kind == VALUE_TEXT && map_get(texts, value->text, value->count);
}

#endif
