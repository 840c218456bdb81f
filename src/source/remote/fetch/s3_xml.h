/* Amazon's XML: a page of a listing, an error, and the keys that STS issues. */
#ifndef SOURCE_REMOTE_FETCH_S3_XML_H
#define SOURCE_REMOTE_FETCH_S3_XML_H

#include "source/remote/fetch/listing.h"
#include "source/remote/fetch/s3_sign.h"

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
    bool names_kms; /* the refusal is about the key that the object is encrypted with */
};

struct s3_error s3_read_error(const struct buf *body);

/* Sets those of the keys that are there. */
int s3_read_keys(const struct buf *body, struct s3_keys *keys, struct error *error);

/* Letters, digits, "-", "_" and ".", so that it is safe in a host name and a signature. */
bool s3_is_word(const char *text);

#endif
