/* A repository on the Hugging Face Hub: what hub.c and hub_offline.c share. */
#ifndef SOURCE_REMOTE_FETCH_HUB_H
#define SOURCE_REMOTE_FETCH_HUB_H

#include "source/remote/fetch/hub_json.h"
#include "source/remote/fetch/hub_name.h"
#include "source/remote/fetch/origin.h"

struct hub {
    struct origin base;
    struct hub_name name;
    struct buf endpoint;
    struct commit commit;
    struct buf copies; /* the repository's folder in the cache of the Hub's own client */
    struct buf token;
    struct buf token_file; /* unless the token is in a variable, or none may be sent */
    struct buf profile;    /* its section, if that file holds several */
};

/* Makes the URL's path the root, or else makes it the file and its folder the root. */
void hub_set_root(struct hub *hub, bool path_is_file);

/* Keeps the commit and the listing for a later mount that is offline. */
void hub_save_listing(const struct hub *hub);
/* Takes them from there, or from the cache of the Hub's own client. ENOENT if neither has them. */
int hub_open_offline(struct hub *hub, struct error *error);

#endif
