/* A service that files come from: the Hub, an S3 bucket or a web server. */
#ifndef SOURCE_REMOTE_FETCH_ORIGIN_H
#define SOURCE_REMOTE_FETCH_ORIGIN_H

#include "source/remote/fetch/answer.h"
#include "source/remote/fetch/cache.h"
#include "source/remote/fetch/listing.h"
#include "util/lock.h"

/* What goes to the service's own site, and nowhere else. Each may be empty. */
struct credentials {
    struct buf header;     /* a whole line */
    struct buf aws_scheme; /* as CURLOPT_AWS_SIGV4 takes it */
    struct buf aws_key;
    struct buf aws_secret;
};

struct origin;

/* Only locate is needed. The others may be NULL. */
struct origin_ops {
    /* Appends the URL of a file. */
    void (*locate)(const struct origin *self, const char *path, struct buf *url);
    /* Appends where the service's own client would keep a copy of a file on this machine. */
    void (*locate_copy)(const struct origin *self, const struct row *row, struct buf *path);
    /* These three are called with the lock held. */
    void (*authorize)(const struct origin *self, struct credentials *credentials);
    /* Reads the credentials again, after a refusal. */
    void (*refresh)(struct origin *self);
    /* Says what a refusal from its own site means. False leaves that to the status alone. */
    bool (*explain)(struct origin *self, const struct answer *answer, struct error *error);
};

/* How to get from a file's URL to its bytes. */
enum route {
    ROUTE_DIRECT,   /* a redirect is an error, since it would need another signature */
    ROUTE_RESOLVED, /* ask once where a large file is, and again when that has expired */
    ROUTE_UNKNOWN,  /* the same, but follow the redirects each time if that does not work */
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
    bool has_answered;
    double last_warning;
};

/* Fixes the version of what a URL names. It lasts until the program ends. */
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
    int (*open)(struct origin *self, struct call *call, const char *url, struct error *error);
};

extern const struct service HUB_SERVICE, S3_SERVICE, WEB_SERVICE;

/* Appends a path as the service knows it, from the top of the scope, encoded for a URL. */
void origin_put_path(const struct origin *origin, const char *path, struct buf *url);

/* Sets endpoint to the URL from a variable, without its last slashes, and makes that the site. */
int origin_set_endpoint(struct origin *origin, struct buf *endpoint, const char *url,
                        const char *variable, struct error *error);

/*
 * Asks for a file's first byte, and lists it with the size and version that the answer gives. The
 * code is ENOENT if it is not there.
 */
int origin_probe(struct origin *origin, struct call *call, const char *path, struct error *error);

#endif
