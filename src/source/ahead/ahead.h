/*
 * Reading ahead: see docs/prefetch.md. While a file answers at once it is read directly. Once it
 * has kept a reader waiting, threads fetch what that reader is heading for, in pieces. The bytes
 * are as unchecked as those of version_read, and a piece that fails is read again by who needs it.
 */
#ifndef SOURCE_AHEAD_AHEAD_H
#define SOURCE_AHEAD_AHEAD_H

#include "source/version.h"

/* With what decoding and merging take, the daemon then stays within 256 MiB. */
#define PREFETCH_DEFAULT ((uint64_t)80 << 20)

/* Before the first read: the most memory that reading ahead may take. It is 0 until then. */
void volume_set_prefetch(struct volume *volume, uint64_t budget);
/* Ends the threads. False if one is stuck in a source; the volume must then not be freed. */
bool volume_stop_prefetch(struct volume *volume);

/* What is known of the reads that will follow one. */
struct outlook {
    uint64_t start; /* of the tensor or file that it is part of */
    uint64_t end;   /* 0 to fetch nothing ahead */
    bool checking;  /* all up to there will be read, to be checked, and may be served afterwards */
    bool unguarded; /* no digest guards the file, so the read fails if it has been written to */
    unsigned *stalls; /* may be NULL; counts the waits that following streams cannot spare */
};

/* Like version_read. */
int ahead_read(struct version *version, struct outlook outlook, uint64_t offset, size_t length,
               void *out, struct error *error);

/*
 * Starts to bring a range into the cache below, the page cache or that of remote files. Gives the
 * number of pieces that it asked for, or -1 if there is no room for more just now.
 */
int ahead_prefetch(struct version *version, uint64_t offset, uint64_t length);

/* Whether the file is remote, or has lately kept a reader waiting. */
bool ahead_is_slow(const struct version *version);

/* The mount has these bytes now, so the pages that we brought into the cache for them can go. */
void ahead_served(struct version *version, uint64_t offset, size_t length);

/* Drops what has been read ahead, so that later reads give what the file holds by now. */
void ahead_forget(struct version *version);

/* How long the header is that begins with these bytes, or 0 if that cannot be told. */
typedef uint64_t (*header_measure)(const uint8_t *first, size_t length);

/*
 * If the storage is slow, fetches the headers of these files of one volume at the same time.
 * version_read gives them until version_rest.
 */
void ahead_fetch_headers(struct version *const *versions, size_t count, header_measure measure);

#endif
