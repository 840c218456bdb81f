#include "unit.h"

int main(void)
{
    return container_tests() + json_tests() + system_tests() + text_tests() != 0;
}
