#include "format/data_file.h"

#include "util/checked.h"
#include "util/text.h"

const struct reader *data_file_slice(struct parse *parse, struct data_file *file, uint64_t offset,
                                     uint64_t size)
{
    bool present = source_present(file->source);
    uint64_t found = source_found_size(file->source);
    struct error complaint;

    if (!file->reported && (!present || !range_fits(offset, size, found))) {
        if (present)
            error_set(&complaint, EINVAL,
                      "needs more of %.400s, which is cut short at %s bytes; " DOWNLOAD_AGAIN,
                      source_path(file->source), grouped(found).text);
        else
            error_set(&complaint, EINVAL, "needs %.400s, which is missing",
                      source_path(file->source));
        parse->problem(parse->context, parse->source, PROBLEM_UNFINISHED, complaint.text);
        parse->incomplete = file->reported = true;
    }
    /* No file is that long, and the slice's offsets must not wrap. */
    return reader_slice(parse->arena, file->source, min_u64(offset, INT64_MAX), size);
}
