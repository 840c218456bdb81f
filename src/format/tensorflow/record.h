/* The values of a TensorFlow checkpoint's index, and the keys that it gives to slices. */
#ifndef FORMAT_TENSORFLOW_RECORD_H
#define FORMAT_TENSORFLOW_RECORD_H

#include "format/entry.h"
#include "format/protobuf.h"

/* A BundleEntryProto. */
struct bundle_record {
    enum {
        BUNDLE_UNSUPPORTED,
        BUNDLE_NUMBERS,
        BUNDLE_NOT_NUMBERS, /* strings, or the state of an iterator */
    } content;
    uint64_t type_number;
    struct entry entry; /* its type and shape */
    uint64_t file;
    uint64_t offset;
    uint64_t size;
    uint32_t masked_crc;
    bool sliced; /* it has no bytes of its own */
};

/* A box of a tensor, which has a record of its own. */
struct bundle_slice {
    uint64_t starts[TENSOR_RANK_MAX];
    uint64_t sizes[TENSOR_RANK_MAX];
};

/* A failure shows in the protobuf's cursor. */
void bundle_read_record(struct protobuf *protobuf, struct message value,
                        struct bundle_record *record);

/*
 * Takes the next slice from the value of a measured record, and replaces key with the key of that
 * slice's record. False at the end, or if the cursor has failed.
 */
bool bundle_next_slice(struct protobuf *protobuf, struct message *value, const struct entry *whole,
                       struct bundle_slice *slice, struct buf *key);

#endif
