/* The environment, read as the services' own clients read it: an empty variable is not set. */
#ifndef SOURCE_REMOTE_FETCH_SETTINGS_H
#define SOURCE_REMOTE_FETCH_SETTINGS_H

#include "util/buf.h"

/* The value of the first of these space-separated variables that is set, or NULL. */
const char *setting(const char *names);
/* Whether one is 1, on, yes or true. */
bool setting_is_on(const char *names);
/* A number from 0 to most; fallback if none is set or it is no number. */
double setting_number(const char *names, double fallback, double most);

/* Appends a path with "~" expanded, made absolute so that it outlasts a change of folder. */
void put_absolute(struct buf *out, const char *path);

/* Cuts the white space from both ends, in place. */
char *trimmed(char *text);
/* Appends a file of settings. Returns 0, or -1 with errno. */
int read_small_file(const char *path, struct buf *out);
/* Whether text can go into a header as it is. */
bool is_printable(const char *text);

#endif
