#include "analysis/movement.h"

#include <math.h>
#include <stdlib.h>

#include "util/text.h"

static double move_of(const struct distance *distance)
{
    if (distance->nonfinite > 0)
        return INFINITY;
    return distance->pairs > 0 ? distance_rel_l2(distance) : NAN;
}

static double *new_moves(struct movement *movement)
{
    double *moves = arena_array(&movement->arena, movement->move_count, sizeof *moves);

    for (size_t i = 0; moves && i < movement->move_count; i++)
        moves[i] = NAN;
    return moves;
}

static double *moves_of(struct movement *movement, const char *name)
{
    struct layer_moves layer = {.moves = map_find(&movement->by_name, name)};

    if (layer.moves)
        return layer.moves;
    layer = (struct layer_moves){arena_string(&movement->arena, name), new_moves(movement)};
    return layer.name && layer.moves && map_add(&movement->by_name, layer.name, layer.moves) &&
                   VEC_PUSH(&movement->layers, layer)
               ? layer.moves
               : NULL;
}

bool movement_add(struct movement *movement, size_t column, const struct comparison *comparison)
{
    if (!movement->whole.moves)
        movement->whole = (struct layer_moves){"in all", new_moves(movement)};
    if (!movement->whole.moves)
        return false;
    movement->whole.moves[column] = move_of(&comparison->weights);
    for (size_t i = 0; i < comparison->layers.list.count; i++) {
        const struct group *layer = comparison->layers.list.items[i];
        double move = move_of(&layer->distance);

        if (isnan(move))
            continue;
        double *moves = moves_of(movement, layer->name);
        if (!moves)
            return false;
        moves[column] = move;
    }
    return true;
}

static int by_name(const void *a, const void *b)
{
    return natural_compare(((const struct layer_moves *)a)->name,
                           ((const struct layer_moves *)b)->name);
}

void movement_sort(struct movement *movement)
{
    VEC_SORT(&movement->layers, by_name);
}

void movement_free(struct movement *movement)
{
    free(movement->layers.items);
    map_free(&movement->by_name);
    arena_free(&movement->arena);
}
