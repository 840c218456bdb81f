/* What the user may have meant. */
#include "cli/suggest.h"

#include <string.h>

#include "util/checked.h"

enum {
    WORD_MAX = 32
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
