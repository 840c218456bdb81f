/*
 * One harness for every parser. It writes the input to a file in a model folder, builds the tree as
 * a mount would, and reads its nodes. fuzz.py lays the folder out and describes it in:
 *
 *   FUZZ_FOLDER  the model folder
 *   FUZZ_FILES   the file that the input replaces; or several, one to a line, of which the input's
 *                first byte picks one
 *   FUZZ_LORA    if set, the path of an adapter to merge
 *   FUZZ_NAMES   if set, names=hf applies
 *   FUZZ_LIKE    if set, the value of like=
 *   FUZZ_MODE    how the input gets past a container or a checksum:
 *                  plain           it is the file
 *                  splice:AT:SIZE  it overwrites that part of the file, padded with spaces
 *                  seal            the digest that ends a seal's header is put right
 *                  crc32c:N:AT:SIZE...
 *                                  the CRC-32C after each such range of file N is put right
 *                  masked:N:AT:SIZE...
 *                                  the same in TensorFlow's masked form
 *                  tar             the checksum of each tar header is put right
 *                  payload         it is the statement in a model.sig that nobody has signed
 *                  receipt         FUZZ_FILES is a cache folder, and the input is XORed onto a real
 *                                  receipt, whose checksum is put right
 *                  remote:KIND     there is no file: it is a server's answer, for fuzz_remote
 *   FUZZ_KEY, FUZZ_CA  if set, the value of key= or of ca=
 *
 * A fault that no sanitizer would see is reported with abort().
 */
#ifndef FUZZ_HARNESS_H
#define FUZZ_HARNESS_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Builds the tree and reads it. cache may be NULL. Returns how many tensors could be read. */
size_t fuzz_explore(const char *folder, const char *cache);
/* Parses "hub" or "s3" listings, "headers" or a "url". Returns how much of use was found. */
size_t fuzz_remote(const char *kind, const uint8_t *data, size_t size);
/* The same count for the last input. */
size_t fuzz_last_tensors(void);

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_abort(const char *condition, const char *file, int line);

#endif
