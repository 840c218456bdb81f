/* The checkpoints that a command has asked for, which stay parsed until it lets go of them. */
#include <stdlib.h>
#include <string.h>

#include "tree/layout.h"
#include "tree/state.h"
#include "util/lock.h"
#include "util/text.h"

struct held {
    struct lock lock;
    struct arena arena;
    bool listed;
    atomic_bool failed;
    named_list all;
    struct map bodies; /* by the address of their reading */
};

struct held *held_new(void)
{
    struct held *held = calloc(1, sizeof *held);

    if (held)
        lock_init(&held->lock, LOCK_TREE);
    return held;
}

void held_free(struct held *held)
{
    struct body *body;

    if (!held)
        return;
    for (size_t at = 0; (body = map_next(&held->bodies, &at));)
        body_release(body);
    map_free(&held->bodies);
    named_list_free(&held->all);
    arena_free(&held->arena);
    free(held);
}

void note_command_failure(const struct tree *tree, const struct error *error)
{
    tree->held->failed = true;
    store_problem(tree->store, PROBLEM_UNSEEN, "", "%s", error->text);
}

bool tree_has_failed(const struct tree *tree)
{
    return tree->held->failed;
}

static struct reading *with_standing(const struct tree *tree, enum standing standing)
{
    struct reading *reading;
    struct error error;

    if (catalog_standing(tree->catalog, standing, &reading, &error) < 0)
        note_command_failure(tree, &error);
    return reading;
}

/* Takes the lock. */
static const named_list *lock_list(const struct tree *tree)
{
    struct held *held = tree->held;
    struct error error;

    lock_acquire(&held->lock);
    if (held->listed)
        return &held->all;
    held->listed = true;
    if (catalog_checkpoints(tree->catalog, &held->arena, &held->all, &error) < 0)
        note_command_failure(tree, &error);
    struct named_reading average = {"average", with_standing(tree, STANDING_AVERAGE)};
    if (average.reading && !VEC_PUSH(&held->all, average)) {
        reading_release(average.reading);
        note_command_failure(tree, &(struct error){ENOMEM, "out of memory"});
    }
    return &held->all;
}

static struct body *hold(const struct tree *tree, const struct named_reading *named)
{
    struct held *held = tree->held;
    struct body *body = map_get(&held->bodies, &named->reading, sizeof(void *));
    struct error error = {ENOMEM, "out of memory"};

    if (body || !named->reading)
        return body;
    body = body_open(named->reading, &error);
    const char *inner = arena_printf(&held->arena, "%s/" DEQUANTIZED, named->name);
    if (!body || !inner || !map_put(&held->bodies, &body->reading, sizeof(void *), body)) {
        body_release(body);
        note_command_failure(tree, &error);
        return NULL;
    }
    body->editions[EDITION_OWN].checkpoint.name = named->name;
    body->editions[EDITION_DEQUANTIZED].checkpoint.name = inner;
    return body;
}

static const struct checkpoint *unreadable(struct held *held, const struct named_reading *named)
{
    static const struct checkpoint nameless = {
        .name = "", .path = "", .decoded = &nameless.params, .incomplete = true};
    struct checkpoint *checkpoint = arena_copy(&held->arena, &nameless, sizeof nameless);

    if (!checkpoint)
        return &nameless;
    checkpoint->name = checkpoint->path = named->name;
    checkpoint->incomplete = named->reading != NULL;
    return checkpoint;
}

const struct checkpoint *tree_checkpoint(const struct tree *tree, size_t index)
{
    const named_list *all = lock_list(tree);
    const struct checkpoint *checkpoint = NULL;

    if (index < all->count) {
        struct body *body = hold(tree, &all->items[index]);

        checkpoint = body ? &body->editions[EDITION_OWN].checkpoint
                          : unreadable(tree->held, &all->items[index]);
    }
    lock_release(&tree->held->lock);
    return checkpoint;
}

const char *tree_checkpoint_name(const struct tree *tree, size_t index)
{
    const named_list *all = lock_list(tree);
    const char *name = index < all->count ? all->items[index].name : NULL;

    lock_release(&tree->held->lock);
    return name;
}

/* Takes over the reading. Under the lock. */
static const struct checkpoint *edition_of(const struct tree *tree, struct reading *reading,
                                           enum edition_kind kind, const char *name)
{
    const named_list *all = &tree->held->all;
    struct body *body = map_get(&tree->held->bodies, &reading, sizeof(void *));

    for (size_t i = 0; reading && !body && i < all->count; i++)
        name = all->items[i].reading == reading ? all->items[i].name : name;
    body = body ? body : hold(tree, &(struct named_reading){name, reading});
    reading_release(reading);
    return body && body->editions[kind].layout ? &body->editions[kind].checkpoint : NULL;
}

static const struct checkpoint *standing_edition(const struct tree *tree, enum standing standing,
                                                 enum edition_kind kind, const char *name)
{
    lock_list(tree);
    const struct checkpoint *checkpoint =
        edition_of(tree, with_standing(tree, standing), kind, name);
    lock_release(&tree->held->lock);
    return checkpoint;
}

const struct checkpoint *tree_main(const struct tree *tree)
{
    return standing_edition(tree, STANDING_MAIN, EDITION_OWN, "");
}

const struct checkpoint *tree_average(const struct tree *tree)
{
    return standing_edition(tree, STANDING_AVERAGE, EDITION_OWN, "average");
}

const struct checkpoint *tree_derived(const struct tree *tree, const char *name)
{
    const struct checkpoint *checkpoint = NULL;

    if (strcmp(name, "average") == 0)
        return tree_average(tree);
    if (strcmp(name, "merged") == 0)
        return standing_edition(tree, STANDING_MERGED, EDITION_OWN, "merged");
    if (strcmp(name, DEQUANTIZED) == 0)
        return standing_edition(tree, STANDING_MAIN, EDITION_DEQUANTIZED, "");
    const named_list *all = lock_list(tree);
    for (size_t i = 0; i < all->count && !checkpoint; i++) {
        const struct named_reading *named = &all->items[i];

        if (starts_with(name, named->name) &&
            strcmp(name + strlen(named->name), "/" DEQUANTIZED) == 0)
            checkpoint =
                edition_of(tree, reading_hold(named->reading), EDITION_DEQUANTIZED, named->name);
    }
    lock_release(&tree->held->lock);
    return checkpoint;
}

void tree_release(const struct tree *tree, const struct checkpoint *checkpoint)
{
    const struct layout *layout = checkpoint && checkpoint->format ? layout_of(checkpoint) : NULL;
    struct body *body = layout ? layout->body : NULL;

    lock_acquire(&tree->held->lock);
    if (body)
        map_remove(&tree->held->bodies, &body->reading, sizeof(void *));
    lock_release(&tree->held->lock);
    body_release(body);
}
