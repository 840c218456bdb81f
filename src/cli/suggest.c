/* What the user may have meant. */
#include "cli/suggest.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "util/checked.h"

enum {
    WORD_MAX = 32,
    NAME_COMPARED = 127,
    NAMES_TRIED_MAX = 20000,
};

/* Insertions, deletions, substitutions and exchanges of neighbours. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    uint8_t cost[WORD_MAX + 1][WORD_MAX + 1] = {{0}};

    if (a_length > WORD_MAX || b_length > WORD_MAX)
        return SIZE_MAX;
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            uint64_t best = i + j;

            if (i > 0 && j > 0)
                best = min_u64(min_u64(cost[i - 1][j], cost[i][j - 1]) + 1,
                               (uint64_t)cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = min_u64(best, (uint64_t)cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[a_length][b_length];
}

const char *nearest_word(const char *word, const char *known, int *length)
{
    size_t typed = strcspn(word, "="), best = typed > 4 ? 3 : 2;
    const char *nearest = NULL;

    for (size_t size; *known; known += size + (known[size] == ' ')) {
        size = strcspn(known, " ");
        size_t distance = edit_distance(word, typed, known, size);

        if (distance < best) {
            best = distance;
            nearest = known;
            *length = (int)size;
        }
    }
    return nearest;
}

int fail_unknown(struct error *error, const char *what, const char *word, const char *known)
{
    int length;
    const char *nearest = nearest_word(word, known, &length);

    if (!nearest)
        return fail(error, "unknown %s \"%.200s\"", what, word);
    return fail(error, "unknown %s \"%.200s\"; did you mean \"%.*s\"?", what, word, length,
                nearest);
}

/* The fewest edits after which the glob matches some part of the name, in any letter case. */
static size_t distance_within(const char *glob, const char *name)
{
    size_t length = strnlen(name, NAME_COMPARED), best = SIZE_MAX;
    uint64_t cost[NAME_COMPARED + 1] = {0};

    for (size_t i = 0; glob[i] && i < NAME_COMPARED; i++) {
        uint64_t diagonal = cost[0];

        cost[0] += glob[i] != '*';
        for (size_t j = 1; j <= length; j++) {
            bool same =
                glob[i] == '?' || tolower((uint8_t)glob[i]) == tolower((uint8_t)name[j - 1]);
            uint64_t above = cost[j], before = min_u64(above, cost[j - 1]);

            cost[j] = glob[i] == '*' ? before : min_u64(before + 1, diagonal + !same);
            diagonal = above;
        }
    }
    for (size_t j = 0; j <= length; j++)
        best = (size_t)min_u64(best, cost[j]);
    return best;
}

static void consider(struct nearest *nearest, const char *name)
{
    size_t distance = distance_within(nearest->wanted, name), place = 0;

    for (; place < nearest->count && nearest->best[place].distance <= distance; place++) {
        if (strncmp(nearest->best[place].name, name, NAME_COMPARED) == 0)
            return;
    }
    if (place == NEAREST_NAMES)
        return;
    nearest->count += nearest->count < NEAREST_NAMES;
    for (size_t i = nearest->count - 1; i > place; i--)
        nearest->best[i] = nearest->best[i - 1];
    nearest->best[place].distance = distance;
    snprintf(nearest->best[place].name, sizeof nearest->best[place].name, "%s", name);
}

bool nearest_consider(struct nearest *nearest, const tensor_list *tensors)
{
    for (size_t i = 0; i < tensors->count && nearest->tried < NAMES_TRIED_MAX;
         i++, nearest->tried++)
        consider(nearest, tensors->items[i].name);
    return nearest->tried < NAMES_TRIED_MAX;
}

void put_nearest(struct buf *out, const struct nearest *nearest)
{
    for (size_t i = 0; i < nearest->count; i++)
        buf_printf(out, "%s\"%s\"",
                   i > 0                ? ", "
                   : nearest->count > 1 ? "; the nearest names are "
                                        : "; the nearest name is ",
                   nearest->best[i].name);
}
