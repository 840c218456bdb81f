/* Runs files through the harness without libFuzzer, and prints how many tensors were read. */
#include <stdio.h>

#include "harness.h"

enum {
    INPUT_BYTES_MAX = 1 << 20
};

int main(int argc, char **argv)
{
    static uint8_t input[INPUT_BYTES_MAX];
    size_t tensors = 0;

    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");

        REQUIRE(file);
        size_t size = fread(input, 1, sizeof input, file);
        REQUIRE(feof(file));
        fclose(file);
        fprintf(stderr, "%s\n", argv[i]);
        LLVMFuzzerTestOneInput(input, size);
        tensors += fuzz_last_tensors();
    }
    printf("%zu\n", tensors);
    return 0;
}
