#include "unit.h"

int main(void)
{
    int failed = reader_tests() + strided_tests() + packed_tests() + chunk_tests();

    return failed + band_tests() + decode_tests() + convert_tests() != 0;
}
