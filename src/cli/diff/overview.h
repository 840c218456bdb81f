/* diff --summary: one screen, by kind of module and by layer. */
#ifndef CLI_DIFF_OVERVIEW_H
#define CLI_DIFF_OVERVIEW_H

#include "analysis/compare.h"
#include "cli/output.h"

/* These reorder the comparison's groups. */
void put_overview(struct output *output, struct comparison *comparison);
void write_overview(struct json_writer *json, struct comparison *comparison);

#endif
