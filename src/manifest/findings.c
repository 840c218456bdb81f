#include "manifest/findings.h"

#include <stdlib.h>
#include <string.h>

bool findings_ignore(const struct findings *findings, const char *path)
{
    for (size_t length = strcspn(path, "/");; length += 1 + strcspn(path + length + 1, "/")) {
        if (map_get(&findings->ignored, path, length))
            return true;
        if (!path[length])
            return false;
    }
}

void findings_free(struct findings *findings)
{
    free(findings->checkpoints.items);
    free(findings->aliases.items);
    free(findings->dataset.shards.items);
    map_free(&findings->ignored);
}
