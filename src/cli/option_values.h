/* The ways in which an option's value is read. Each is the "take" of rows in options.c. */
#ifndef CLI_OPTION_VALUES_H
#define CLI_OPTION_VALUES_H

#include "cli/options.h"

typedef int option_taker(const struct given *given);

/* These set the row's field: a bool, a string, a double, a size_t, and a uint64_t twice. */
option_taker take_switch, take_text, take_tolerance, take_count, take_size, take_shard;
/* Sets the row's bool if the value is the first of its words, and clears it for another. */
option_taker take_first_word;

option_taker take_part, take_verify, take_pin, take_map, take_exclude, take_views, take_quant,
    take_rename, take_dtype, take_average, take_ignored_key, take_decay, take_lora, take_rescan,
    take_prefetch;

#endif
