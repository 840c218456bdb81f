/* Saying what is about to be read, so that slow storage can be asked for it early. */
#ifndef VERIFY_EXPECT_H
#define VERIFY_EXPECT_H

#include "source/ahead/ahead.h"
#include "verify/source.h"

/*
 * Reads through io are for an open with these needs, which needs_check has sorted, until it is told
 * of others or of NULL. Only such reads are read ahead of.
 */
void store_io_expect(struct store_io *io, const need_list *needs);

/* On slow storage, fetches side by side the headers of files that will be parsed in turn. */
void sources_fetch_headers(const source_list *sources, header_measure measure);

#endif
