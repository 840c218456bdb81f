/* hf://[TYPE/]OWNER/REPO[@REVISION][/PATH] */
#ifndef SOURCE_REMOTE_FETCH_HUB_NAME_H
#define SOURCE_REMOTE_FETCH_HUB_NAME_H

#include "util/buf.h"

enum {
    HUB_WORD_SIZE = 97
};

struct hub_name {
    const char *type;   /* as in the API and the Hub's cache: "models" */
    const char *prefix; /* as in a URL: "" for a model, else "datasets/" */
    char owner[HUB_WORD_SIZE];
    char repository[HUB_WORD_SIZE];
    struct buf revision; /* decoded */
    struct buf path;     /* clean, or empty */
};

/* name starts as zeros, and needs hub_name_free whatever the result. */
int hub_name_parse(struct hub_name *name, const char *url, struct error *error);
void hub_name_free(struct hub_name *name);

/* The URL of the Hub that is used. */
const char *hub_endpoint(void);

enum hub_page {
    PAGE_ELSEWHERE,
    PAGE_OF_HUB,
    PAGE_OR_FILE, /* HF_ENDPOINT/A/B, where a mirror may as well serve files of its own */
};

/* Appends the hf:// form of an address from a browser, unless it is elsewhere. */
enum hub_page hub_name_of_page(const char *url, struct buf *out);

#endif
