#include "format/unsupported.h"

#include "util/checked.h"
#include "util/path.h"
#include "util/text.h"

struct named_kind {
    const char *extensions;
    const char *text;
};

#define EXPORT "which is not supported; export it as safetensors"

/* These are refused without being opened. */
static const struct named_kind refusals[] = {
    {"distcp", "is a piece of a torch.distributed checkpoint (.distcp), which is not supported; "
               "join it with \"python -m torch.distributed.checkpoint.format_utils dcp_to_torch\""},
    {"h5 hdf5", "is an HDF5 file, as Keras and TensorFlow write, " EXPORT},
    {"keras", "is a Keras archive, " EXPORT},
    {"msgpack", "is a MessagePack file, as Flax writes, " EXPORT},
    {"tflite", "is a TensorFlow Lite model, " EXPORT},
    {"ot", "is a tch-rs archive, " EXPORT},
    {"mlmodel", "is a Core ML model, " EXPORT},
    {"pdparams pdiparams", "is a PaddlePaddle checkpoint, " EXPORT},
    {"caffemodel", "is a Caffe model, " EXPORT},
    {"nemo", "is a NeMo archive, which is not supported; unpack it with tar"},
    {"ort", "is an ONNX Runtime flatbuffer, which is not supported; use the .onnx file"},
    {"pte pt2", "is a torch.export program, " EXPORT},
};

static const char *text_for(const struct named_kind *kinds, size_t count, const char *name)
{
    const char *extension = path_extension(name);

    for (size_t i = 0; *extension && i < count; i++) {
        if (is_one_of(extension, kinds[i].extensions))
            return kinds[i].text;
    }
    return NULL;
}

/* Whether text is exactly the pattern, in which each # stands for a run of digits. */
static bool fits_pattern(const char *text, const char *pattern)
{
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#' ? strspn(text, "0123456789") : *text == *pattern;

        if (length == 0)
            return false;
        text += length;
    }
    return *text == '\0';
}

const char *unsupported_by_name(const char *name)
{
    const char *extension = path_extension(name);

    if (strcasestr(name, ".gguf-split-") ||
        (strcasestr(name, ".gguf.") && fits_pattern(extension, "part#of#")))
        return "is a byte cut of a GGUF file, not a split GGUF; join the parts with cat";
    if (fits_pattern(extension, "data-#-of-#") || strcmp(name, "saved_model.pb") == 0)
        return "is part of a TensorFlow checkpoint or SavedModel, " EXPORT;
    return text_for(refusals, COUNT_OF(refusals), name);
}

static bool has_at(const uint8_t *head, size_t length, size_t offset, const char *magic)
{
    return range_fits(offset, strlen(magic), length) &&
           memcmp(head + offset, magic, strlen(magic)) == 0;
}

static bool is_text(const uint8_t *head, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (head[i] >= 0x7f || (head[i] < ' ' && (head[i] < '\t' || head[i] > '\r')))
            return false;
    }
    return true;
}

int unsupported_by_content(struct parse *parse, const uint8_t *head, size_t length,
                           struct error *error)
{
    const char *name = parse->name;
    const struct format *promised = format_promised(name);
    const char *promise = promised ? promised->promise : NULL;

    if (has_at(head, length, 0, "lmgg") || has_at(head, length, 0, "fmgg") ||
        has_at(head, length, 0, "tjgg"))
        return fail(error, "is in a GGML format from before GGUF, which is not supported; "
                           "convert it to GGUF");
    if (!promise)
        return 0;
    if (length == 0)
        return fail_unfinished(parse, error, "is empty; " DOWNLOAD_AGAIN);
    if (has_at(head, length, 257, "ustar"))
        return fail(error, "is a tar archive, as the earliest PyTorch wrote, which is not "
                           "supported; load it and save it again");
    if (has_at(head, length, 0, "\x89HDF"))
        return fail(error, "is an HDF5 file, " EXPORT);
    if (length > 1 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5)
        return fail(error, "is a plain pickle, not %s; save it with torch.save", promise);
    if (is_text(head, length) && head[0] == '<')
        return fail_unfinished(parse, error, "is a web page, not %s; " DOWNLOAD_AGAIN, promise);
    /* Python keeps lists of folders in .pth files. */
    if (is_text(head, length) && ends_with(name, ".pth"))
        return 0;
    return fail_unfinished(
        parse, error, "is not %s, or its start is damaged or cut short; " DOWNLOAD_AGAIN, promise);
}
