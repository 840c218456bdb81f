/* The groups of tests of the derive program. Each returns how many of its tests failed. */
#ifndef TESTS_DERIVE_TESTS_H
#define TESTS_DERIVE_TESTS_H

#include "rig.h"

int arithmetic_tests(void);
int values_tests(void);

/* Values between -2 and 2 that use all of their bits. They live until the test ends. */
float *random_floats(size_t count);

#endif
