/* Large buffers, which malloc would keep in each thread's arena. */
#ifndef SOURCE_MEMORY_H
#define SOURCE_MEMORY_H

#include <stddef.h>

/* Fresh memory, in huge pages if it is large and the kernel has them, for munmap. NULL if none. */
void *map_memory(size_t length);

#endif
