/* Files of settings as Python's configparser reads them, with the nested blocks of Amazon's. */
#ifndef SOURCE_REMOTE_FETCH_INI_H
#define SOURCE_REMOTE_FETCH_INI_H

#include "util/buf.h"

struct ini_entry {
    bool services;     /* the heading is [services TITLE] */
    const char *title; /* without "profile" or quotes */
    const char *block; /* the name that it is indented under, or "" */
    const char *name;  /* "" for the heading itself */
    const char *value;
};

/* It starts as zeros, and needs ini_free whatever the result. */
struct ini {
    struct buf text;
    VEC(struct ini_entry) entries;
};

/* Parses ini->text. An error quotes none of it. */
int ini_parse(struct ini *ini, struct error *error);
/* A file that is not there is empty. */
int ini_read(struct ini *ini, const char *path, struct error *error);
void ini_free(struct ini *ini);

/* key is "name" or "block.name". NULL if it is not set, or is empty. */
const char *ini_get(const struct ini *ini, bool services, const char *title, const char *key);
bool ini_has_section(const struct ini *ini, bool services, const char *title);

#endif
