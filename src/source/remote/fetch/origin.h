/* A service that files come from: the Hub, an S3 bucket or a web server. */
#ifndef SOURCE_REMOTE_FETCH_ORIGIN_H
#define SOURCE_REMOTE_FETCH_ORIGIN_H

#include "source/remote/fetch/answer.h"
#include "source/remote/fetch/cache.h"
#include "source/remote/fetch/listing.h"
#include "util/lock.h"

struct origin;

/* Only locate is needed. The others may be NULL. */
struct origin_ops {
    /* Appends the URL of a file. */
    void (*locate)(const struct origin *self, const char *path, struct buf *url);
    /* Appends where the service's own client would keep a copy of a file on this machine. */
    void (*locate_copy)(const struct origin *self, const struct row *row, struct buf *path);
    /* Before each request to its own site: gets credentials, if it is time to. */
    int (*renew)(struct origin *self, struct call *call, struct error *error);
    /* Fails unless the service still lists the file with this ETag. For ROUTE_DIRECT. */
    int (*confirm)(struct origin *self, struct call *call, const struct row *row,
                   struct error *error);
    /* These three are called with the lock held. */
    /* Appends the header lines that go to its own site and nowhere else, each with a newline. */
    void (*authorize)(const struct origin *self, const char *url, struct buf *lines);
    /* After a refusal: whether there are other credentials by now, such as a new login on disk. */
    bool (*refresh)(struct origin *self, const struct answer *answer);
    /* Says what a refusal from its own site means. False leaves that to the status alone. */
    bool (*explain)(struct origin *self, const struct answer *answer, struct error *error);
};

/* How to get from a file's URL to its bytes. */
enum route {
    ROUTE_DIRECT,   /* each request is signed, and only that for a file may be redirected */
    ROUTE_RESOLVED, /* ask once where a large file is, and again when that has expired */
    ROUTE_UNKNOWN,  /* the same, but follow the redirects each time if that does not work */
};

/* A site that has outlasted the retries. Until it answers again, a call tries it once at most. */
struct outage {
    struct site site;
    struct error error;
    double shunned_until; /* a try costs too much to be made before then */
    double ends;
};

/* Once it is open, only the listing, the credentials and what is marked here ever change. */
struct origin {
    const struct origin_ops *ops;
    struct cache *cache; /* or NULL */
    struct site site;
    enum route route;
    struct buf root; /* for people */
    struct scope scope;
    struct buf file;     /* that the URL names, if it names one */
    bool is_page;        /* the URL led to HTML, whatever the status */
    bool partly_listed;  /* so an unlisted path is asked for */
    const char *offline; /* why no request may be made, or NULL */
    const char *roots_variables;
    struct buf roots_file; /* of trusted certificates, if not the system's */
    struct buf roots_folder;
    double patience; /* seconds of silence */
    unsigned retries;

    /* It guards the listing, the credentials, every object, and these. */
    struct lock lock;
    pthread_cond_t changed;
    struct listing listing;
    unsigned login; /* counts up when the credentials change */
    bool has_answered;
    struct outage outage;
    double last_warning;
};

/* Confines this program, and fixes the version of what a URL names. It lasts until the end. */
struct origin *origin_open(struct call *call, const char *url, struct cache *cache,
                           struct error *error);

/* *entry is NULL if nothing is there. */
int origin_find(struct origin *origin, struct call *call, const char *path, struct entry **entry,
                struct error *error);

/* For the services. Their own state follows a struct origin, in size bytes that start as zeros. */
struct service {
    const char *schemes;
    size_t size;
    const char *roots_variables; /* the first is the one that messages name */
    const char *timeout_variables;
    /* What must be done before confinement, or NULL. It asks no server. */
    int (*prepare)(struct origin *self, struct error *error);
    int (*open)(struct origin *self, struct call *call, const char *url, struct error *error);
};

extern const struct service HUB_SERVICE, S3_SERVICE, WEB_SERVICE;

/* Appends a path as the service knows it, from the top of the scope, encoded for a URL. */
void origin_put_path(const struct origin *origin, const char *path, struct buf *url);

/*
 * Asks for a file's first byte, and lists it with the size and version that the answer gives. The
 * code is ENOENT if it is not there.
 */
int origin_probe(struct origin *origin, struct call *call, const char *path, struct error *error);

#endif
