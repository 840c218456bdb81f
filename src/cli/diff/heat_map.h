/* The picture of diff RUN: a row for each layer, and a column for each step but the first. */
#ifndef CLI_DIFF_HEAT_MAP_H
#define CLI_DIFF_HEAT_MAP_H

#include "analysis/movement.h"

/* Fills an empty buffer with a PNG. steps names the columns. False if memory ran out. */
bool draw_heat_map(struct buf *png, const struct movement *movement, const char *const *steps);

#endif
