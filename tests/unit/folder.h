/* A folder of files for one test. */
#ifndef TESTS_FOLDER_H
#define TESTS_FOLDER_H

#include "unit.h"

/* The real path of the test's folder, which is also the working directory. */
extern char test_folder[];

int folder_setup(void **state);
int folder_teardown(void **state);
/* Makes the folders above it, and renames it into place. */
void put_file(const char *path, const void *bytes, size_t size);
/* A safetensors file with one tensor. */
void put_weights(const char *path);

int verify_tests(void);
int discover_tests(void);
int plan_tests(void);

#endif
