/* The types of NumPy and of ml_dtypes, by their names, and how those libraries hold elements. */
#ifndef FORMAT_NUMPY_TYPES_H
#define FORMAT_NUMPY_TYPES_H

#include "format/entry.h"

/* From a name such as "float32" or "float8_e4m3fn". */
bool numpy_type_named(const char *name, enum dtype *type);

/* The bytes that hold a measured entry. A 4-bit element has a byte to itself. */
uint64_t numpy_held_bytes(const struct entry *entry);
/* Those bytes as they are served. */
const struct reader *numpy_packed(struct arena *arena, const struct reader *held, enum dtype type);

#endif
