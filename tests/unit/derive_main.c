#include "derive_tests.h"

float *random_floats(size_t count)
{
    float *values = zeroed(count * sizeof *values);

    for (size_t i = 0; i < count; i++)
        values[i] = (float)random_below(&rig.seed, 1 << 30) * 0x1p-28F - 2;
    return values;
}

int main(void)
{
    return arithmetic_tests() + values_tests() != 0;
}
