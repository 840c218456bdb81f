#include "format/checksums.h"

#include <stdlib.h>

#include "format/format.h"
#include "format/zip/zip.h"
#include "util/checked.h"
#include "util/path.h"

/* Under an ambiguous name, only what torch.save began is taken for weights. */
static int open_if_zip(struct zip *zip, struct source *file, enum file_role role,
                       struct error *error)
{
    uint8_t head[HEAD_BYTES];
    size_t length = (size_t)min_u64(source_found_size(file), sizeof head);

    if (source_read_unverified(file, 0, length, head, error) < 0)
        return -1;
    if (!zip_sniff(head, length) ||
        (role == ROLE_AMBIGUOUS && !zip_first_name_has(head, length, "/data.pkl")))
        return 0;
    return zip_open_over(zip, file, fetch_unverified, file, source_found_size(file), error);
}

int format_check_file(struct source *file, enum checksum_scope scope, struct read_ctx *ctx,
                      struct error *error)
{
    enum file_role role = format_role(path_name(source_path(file)));
    VEC(const struct reader *) members = {0};
    struct arena arena = {0};
    struct zip zip = {0};

    if ((role != ROLE_WEIGHTS && role != ROLE_AMBIGUOUS) || !source_present(file) ||
        (scope != CHECK_FOR_SEAL && !source_needs_checksums(file)))
        return 0;
    int result = open_if_zip(&zip, file, role, error);
    for (size_t i = 0; i < zip.entries.count && result == 0; i++) {
        if (zip_fault(&zip.entries.items[i]))
            continue;
        const struct reader *member = zip_reader(&arena, &zip, &zip.entries.items[i]);
        result = member && VEC_PUSH(&members, member) ? 0 : fail_memory(error);
    }
    /* Without its directory a zip has no checksums. Its parser reports that. */
    if (result < 0)
        result = error->code == EINVAL ? 0 : fail_within(error, "%s", source_path(file));
    else
        result = readers_check(members.items, members.count, scope, ctx, error);
    free(members.items);
    zip_close(&zip);
    arena_free(&arena);
    return result;
}
