/* What the parts of the ONNX parser share. */
#ifndef FORMAT_ONNX_ONNX_H
#define FORMAT_ONNX_ONNX_H

#include "format/entry.h"
#include "format/protobuf.h"

/* The numbers of the fields that several parts read, from onnx.proto. */
enum {
    NODE_ATTRIBUTE = 5,
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_INT = 3,
    PAIR_KEY = 1,
    PAIR_VALUE = 2,
};

struct onnx {
    struct parse *parse;
    struct protobuf protobuf;
    struct buf name; /* these three are scratch */
    struct buf key;
    struct buf text;
    uint64_t gathered;      /* bytes of values that had to be copied */
    uint64_t in_attributes; /* bytes of tensors that other nodes than Constant hold */
    struct source *summed;  /* the last external file that was given a checksum */
    struct digest last_sum;
};

/* The values of a repeated numeric field, which may come packed or one by one. */
struct values {
    uint64_t field;
    uint64_t pieces;
    struct message first;
    struct buf copy; /* of all the pieces, if there are several */
};

void onnx_gather(struct onnx *onnx, struct values *values, const struct field *field);
/* The gathered bytes, as they are encoded. */
const struct reader *onnx_values_reader(struct onnx *onnx, const struct values *values);

/* Puts a message's field of this number in onnx->key, up to the limit, and returns that text. */
const char *onnx_key(struct onnx *onnx, struct message message, uint64_t number, uint64_t limit);
/* Sets the entry's name, which lasts until the next call. */
void onnx_name(struct onnx *onnx, struct message name, struct entry *entry);

/* These take a TensorProto and a SparseTensorProto. A name that is not NULL replaces its own. */
int onnx_add_tensor(struct onnx *onnx, struct message message, const struct message *name);
int onnx_refuse_sparse(struct onnx *onnx, struct message message, const struct message *name);

/* Adds a NodeProto to the parse's quantizers, if its operator is one. */
int onnx_note_quantizer(struct onnx *onnx, struct message node, const char *operator_name);

#endif
