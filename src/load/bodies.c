/* The parsed tensors of readings. Those that nobody uses stay, oldest out first, within a budget.
 */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "load/parse.h"
#include "util/checked.h"

enum {
    IDLE_BYTES_MAX = 48 << 20,
    /* A mount whose users come back to what it has dropped keeps up to this much more. */
    REVISITED_BYTES_MAX = 144 << 20,
    TRIM_AFTER_BYTES = 8 << 20,
    /* These stay whatever their size, or one large checkpoint would be parsed for every open. */
    IDLE_COUNT_MIN = 3,
    SPARED_BYTES_MAX = 1 << 20,
    BYTES_BESIDE_ARENA =
        sizeof(struct tensor) + sizeof(char *) + 2 * sizeof(uint32_t), /* a tensor */
};

static void body_free(struct body *body)
{
    const struct presenter *presenter = &body->reading->context->presenter;

    for (size_t i = EDITION_KINDS; i-- > 0;) {
        if (body->editions[i].layout)
            presenter->free(body->editions[i].layout);
        checkpoint_free(&body->editions[i].checkpoint);
    }
    for (size_t i = 0; i < body->input_count; i++)
        body_release(body->inputs[i]);
    arena_free(&body->arena);
    arena_free(&body->names);
    reading_release(body->reading);
    free(body);
}

static size_t bytes_of(const struct body *body)
{
    size_t bytes = sizeof *body + body->arena.total;

    for (size_t i = 0; i < EDITION_KINDS; i++)
        bytes += body->editions[i].checkpoint.params.list.capacity * BYTES_BESIDE_ARENA;
    return bytes;
}

struct body *body_make(struct reading *reading, struct error *error)
{
    struct body *body = calloc(1, sizeof *body);

    if (!body)
        return fail_memory_null(error);
    body->reading = reading_hold(reading);
    body->users = 1;
    if (reading_parse(reading, body, error) < 0) {
        body_free(body);
        return NULL;
    }
    body->bytes = bytes_of(body);
    return body;
}

static void unlist(struct body_cache *cache, struct body *body)
{
    lock_assert_held(&cache->lock);
    TAILQ_REMOVE(&cache->idle, body, among_idle);
    cache->idle_count--;
    cache->idle_bytes -= body->bytes;
}

static struct body *parse_again(struct reading *reading, struct error *error)
{
    struct body *body =
        store_is_stale(reading->store) || reading->retired ? NULL : body_make(reading, error);

    if (body)
        store_settle(reading->store);
    /* Inodes know a tensor by its position, so this must be the same checkpoint. */
    if (body && body->editions[EDITION_OWN].checkpoint.params.list.count == reading->tensors_kept &&
        !store_is_stale(reading->store))
        return body;
    if (body) {
        store_outdate(reading->store);
        body_free(body);
    }
    if (store_is_stale(reading->store) || reading->retired)
        error_set(error, ESTALE, "%s: has changed on disk; try again",
                  reading->subject.path ? reading->subject.path : "a checkpoint");
    return NULL;
}

struct body *body_open(struct reading *reading, struct error *error)
{
    struct body_cache *cache = &reading->context->bodies;

    lock_acquire(&cache->lock);
    while (reading->parsing)
        lock_wait(&cache->lock, &cache->parsed);
    struct body *body = reading->body;
    if (body && body->users++ == 0)
        unlist(cache, body);
    bool revisited = reading->opened && reading->context->options->live;
    reading->opened = true;
    reading->parsing = !body;
    lock_release(&cache->lock);
    if (body)
        return body;
    body = parse_again(reading, error);
    lock_acquire(&cache->lock);
    reading->body = body;
    reading->parsing = false;
    if (body && revisited)
        cache->revisited_bytes = min_u64(cache->revisited_bytes + body->bytes, REVISITED_BYTES_MAX);
    pthread_cond_broadcast(&cache->parsed);
    lock_release(&cache->lock);
    return body;
}

struct body *body_hold(struct body *body)
{
    lock_acquire(&body->reading->context->bodies.lock);
    body->users++;
    lock_release(&body->reading->context->bodies.lock);
    return body;
}

int body_set_name(struct body *body, const char *name, struct error *error)
{
    struct checkpoint *own = &body->editions[EDITION_OWN].checkpoint;
    bool stored = true;

    lock_acquire(&body->reading->context->bodies.lock);
    if (body->names.total == 0 || strcmp(own->name, name) != 0) {
        const char *copy = arena_string(&body->names, name);
        const char *inner = arena_printf(&body->names, "%s/" DEQUANTIZED, name);

        if ((stored = copy && inner)) {
            own->name = copy;
            body->editions[EDITION_DEQUANTIZED].checkpoint.name = inner;
        }
    }
    lock_release(&body->reading->context->bodies.lock);
    return stored ? 0 : fail_memory(error);
}

void body_release(struct body *body)
{
    TAILQ_HEAD(, body) doomed = TAILQ_HEAD_INITIALIZER(doomed);

    if (!body)
        return;
    struct body_cache *cache = &body->reading->context->bodies;
    lock_acquire(&cache->lock);
    if (--body->users == 0 &&
        (body->reading->unwanted || !body->editions[EDITION_OWN].checkpoint.format)) {
        body->reading->body = NULL;
        TAILQ_INSERT_TAIL(&doomed, body, among_idle);
    } else if (body->users == 0) {
        TAILQ_INSERT_TAIL(&cache->idle, body, among_idle);
        cache->idle_count++;
        cache->idle_bytes += body->bytes;
    }
    while (cache->idle_count > IDLE_COUNT_MIN &&
           cache->idle_bytes > IDLE_BYTES_MAX + cache->revisited_bytes) {
        struct body *oldest = TAILQ_FIRST(&cache->idle);

        unlist(cache, oldest);
        cache->evicted_bytes += oldest->bytes;
        oldest->reading->body = NULL;
        TAILQ_INSERT_TAIL(&doomed, oldest, among_idle);
    }
    bool trim = cache->evicted_bytes >= TRIM_AFTER_BYTES;
    if (trim)
        cache->evicted_bytes = 0;
    lock_release(&cache->lock);
    for (struct body *at = TAILQ_FIRST(&doomed), *next; at; at = next) {
        next = TAILQ_NEXT(at, among_idle);
        body_free(at);
    }
    /* glibc keeps what was freed for the thread that parsed it, so each could fill the budget. */
    if (trim)
        malloc_trim(0);
}

/* An open that has just looked its name up may still come, and a retired file cannot be parsed. */
void body_retire(struct reading *reading)
{
    struct body_cache *cache = &reading->context->bodies;

    lock_acquire(&cache->lock);
    struct body *body = reading->body;
    reading->unwanted = true;
    if (body && body->users++ == 0)
        unlist(cache, body);
    if (body && body->bytes <= SPARED_BYTES_MAX && body->input_count == 0) {
        struct body **place = &cache->spared[cache->spared_count++ % SPARED_MAX];
        struct body *oldest = *place;

        *place = body;
        body = oldest;
    }
    lock_release(&cache->lock);
    body_release(body);
}

void bodies_release_spared(struct body_cache *cache)
{
    for (size_t i = 0; i < SPARED_MAX; i++)
        body_release(cache->spared[i]);
}
