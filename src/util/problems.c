#include "util/problems.h"

#include <stdlib.h>
#include <string.h>

enum {
    PROBLEMS_MAX = 1000
};

bool problems_add(struct problems *problems, struct problem problem)
{
    char key[2 * ERROR_TEXT_MAX]; /* the path, a NUL, and the message */
    size_t path_length = strnlen(problem.path, ERROR_TEXT_MAX - 1);
    size_t length = path_length + 1 + strnlen(problem.message, ERROR_TEXT_MAX - 1);

    memcpy(key, problem.path, path_length);
    key[path_length] = '\0';
    memcpy(key + path_length + 1, problem.message, length - path_length - 1);
    problems->kinds |= 1U << problem.kind;
    if (map_get(&problems->seen, key, length))
        return false;
    char *copy =
        problems->list.count < PROBLEMS_MAX ? arena_text(&problems->arena, key, length) : NULL;
    if (copy && map_put(&problems->seen, copy, length, copy) &&
        VEC_PUSH(&problems->list, (struct problem){copy, copy + path_length + 1, problem.kind}))
        return true;
    problems->unlisted++;
    return problems->list.count < PROBLEMS_MAX;
}

void problems_merge(struct problems *into, const struct problems *from)
{
    for (size_t i = 0; i < from->list.count; i++)
        problems_add(into, from->list.items[i]);
    into->unlisted += from->unlisted;
    into->kinds |= from->kinds;
}

void problems_free(struct problems *problems)
{
    free(problems->list.items);
    map_free(&problems->seen);
    arena_free(&problems->arena);
    *problems = (struct problems){0};
}
