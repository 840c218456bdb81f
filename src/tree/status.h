/* The parts of status.json that commands print too. */
#ifndef TREE_STATUS_H
#define TREE_STATUS_H

#include "util/json_writer.h"
#include "verify/store.h"

/* The members of a file's entry, in an object that is open. */
void status_write_file(struct json_writer *json, struct source *source);
/* The member "problems". */
void status_write_problems(struct json_writer *json, struct store *store);

#endif
