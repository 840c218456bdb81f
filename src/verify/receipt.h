/*
 * Receipts: proofs kept on disk, so that a hash is paid once. They are only ever a short cut, so
 * nothing here reports a failure, and every function takes NULL for "no cache".
 */
#ifndef VERIFY_RECEIPT_H
#define VERIFY_RECEIPT_H

#include "verify/checksum.h"
#include "verify/proof.h"

struct receipts;

/* Makes the folder if need be. Refuses one that another user owns or can write to. */
struct receipts *receipts_open(const char *folder, struct error *error);
void receipts_close(struct receipts *receipts);
int receipts_folder(const struct receipts *receipts);

/* The proof of the file with this identity, or NULL. A damaged receipt is deleted. */
struct proof *receipt_load(struct receipts *receipts, const struct identity *identity);
void receipt_save(struct receipts *receipts, const struct proof *proof);
/* The file is not what its receipt says. The receipt is kept, but only for receipt_search. */
void receipt_retire(struct receipts *receipts, const struct identity *identity);
/* A proof, of whatever file, that has this fact. It sees the receipts as at its first call. */
struct proof *receipt_search(struct receipts *receipts, const struct fact *fact);

/* The format's own checksums that have held in a file are kept apart from its proof. */
void receipt_load_checksums(struct receipts *receipts, const struct identity *identity,
                            checksum_list *held);
void receipt_add_checksum(struct receipts *receipts, const struct identity *identity,
                          const struct checksum *held);
void receipt_drop_checksums(struct receipts *receipts, const struct identity *identity);

#endif
