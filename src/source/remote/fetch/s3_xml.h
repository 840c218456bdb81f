/* S3's two kinds of XML: a page of a listing, and an error. */
#ifndef SOURCE_REMOTE_FETCH_S3_XML_H
#define SOURCE_REMOTE_FETCH_S3_XML_H

#include "source/remote/fetch/listing.h"

enum {
    S3_WORD_SIZE = 64
};

/* Adds the objects that lie in folder. token gets what asks for the next page, or is emptied. */
int s3_read_page(const struct buf *body, const char *folder, struct listing *listing,
                 struct buf *token, struct error *error);

/* Each is empty unless it was given, and is a plain word. */
struct s3_error {
    char code[S3_WORD_SIZE];
    char region[S3_WORD_SIZE];
};

struct s3_error s3_read_error(const struct buf *body);

/* Letters, digits, "-", "_" and ".", so that it is safe in a host name and a signature. */
bool s3_is_word(const char *text);

#endif
