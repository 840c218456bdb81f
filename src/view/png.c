/*
 * png/: a heat map of each tensor.
 *
 * A file's size must be known before a value is read. So the pixels are stored uncompressed, and a
 * private chunk fills what is left of a size that depends on the shape alone.
 */
#include <math.h>
#include <png.h>

#include "dtype/decode.h"
#include "util/checked.h"
#include "util/library.h"
#include "util/lock.h"
#include "view/view.h"

enum {
    SIDE_MAX = 512,
    SHADES = 127, /* of each sign */
    COLOUR_ZERO = SHADES,
    COLOUR_NONFINITE = 2 * SHADES + 1,
    PIECE_ELEMENTS = 32 * 1024, /* a multiple of every block */
    CHUNK_FRAME_BYTES = 12,
    FIXED_BYTES = 1024, /* ample for the signature, the header, the palette and the end */
};

/* The tensor as a matrix, and the picture of that. */
struct frame {
    uint64_t rows;
    uint64_t columns;
    uint32_t height;
    uint32_t width;
};

/* It is drawn at its first read: an open has checked the tensor only by then. */
struct picture {
    struct reader reader;
    const struct reader *data;
    enum dtype type;
    struct frame frame;
    struct lock lock;
    size_t written; /* the reader's size once it is drawn */
    uint8_t bytes[];
};

static struct frame frame_of(const struct tensor *tensor)
{
    uint64_t rows = tensor->rank > 0 ? tensor->shape[0] : 1,
             columns = tensor_elements(tensor) / rows;

    return (struct frame){rows, columns, (uint32_t)min_u64(rows, SIDE_MAX),
                          (uint32_t)min_u64(columns, SIDE_MAX)};
}

/* ---- Values to pixels ---- */

/* Of two values, the one that a pixel shows. A NaN, once there, stays. */
static double stronger(double kept, double value)
{
    return fabs(value) > fabs(kept) || isnan(value) ? value : kept;
}

/* Takes the values from element "first" on into the peaks of their pixels. */
static void add_values(const struct frame *frame, uint64_t first, const double *values,
                       size_t count, double *peaks)
{
    uint64_t row = first / frame->columns, column = first % frame->columns;

    for (; count > 0; row++, column = 0) {
        double *line = peaks + row * frame->height / frame->rows * frame->width;

        for (uint64_t x = column * frame->width / frame->columns; x < frame->width && count > 0;
             x++) {
            size_t run =
                (size_t)min_u64(count, divide_up((x + 1) * frame->columns, frame->width) - column);
            double peak = line[x];

            for (size_t i = 0; i < run; i++)
                peak = stronger(peak, values[i]);
            line[x] = peak;
            values += run;
            column += run;
            count -= run;
        }
    }
}

static int find_peaks(const struct picture *picture, struct read_ctx *ctx, double *peaks,
                      struct error *error)
{
    const struct dtype_info *info = dtype_info(picture->type);
    uint64_t elements = picture->frame.rows * picture->frame.columns, offset = 0;
    size_t piece_bytes = (size_t)PIECE_ELEMENTS / info->block_elements * info->block_bytes;
    double *values = read_ctx_push(ctx, PIECE_ELEMENTS * sizeof *values + piece_bytes);
    int result = 0;

    if (!values)
        return fail_memory(error);
    uint8_t *stored = (uint8_t *)(values + PIECE_ELEMENTS);
    for (uint64_t first = 0; first < elements && result == 0; first += PIECE_ELEMENTS) {
        size_t length = (size_t)min_u64(piece_bytes, picture->data->size - offset);

        result = reader_read(picture->data, ctx, offset, length, stored, error);
        if (result == 0) {
            decode_doubles(picture->type, stored, (size_t)divide_up(length, info->block_bytes),
                           values);
            add_values(&picture->frame, first, values,
                       (size_t)min_u64(PIECE_ELEMENTS, elements - first), peaks);
        }
        offset += length;
    }
    read_ctx_pop(ctx);
    return result;
}

/* The shade goes with the square root, so that one outlier does not blank out the rest. */
static void choose_colours(const double *peaks, size_t count, uint8_t *pixels)
{
    double largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = isfinite(peaks[i]) ? fmax(largest, fabs(peaks[i])) : largest;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(peaks[i]))
            pixels[i] = COLOUR_NONFINITE;
        else if (peaks[i] == 0)
            pixels[i] = COLOUR_ZERO;
        else
            pixels[i] =
                (uint8_t)(COLOUR_ZERO +
                          copysign(ceil(SHADES * sqrt(fabs(peaks[i]) / largest)), peaks[i]));
    }
}

/* ---- Pixels to a file ---- */

static png_byte fade(png_byte full, int shade)
{
    return (png_byte)(UINT8_MAX - (UINT8_MAX - full) * shade / SHADES);
}

/* From blue through white to red, which colour-blind readers can tell apart. */
static void fill_palette(png_color palette[PNG_MAX_PALETTE_LENGTH])
{
    static const png_color blue = {0, 60, 170}, red = {170, 0, 20}, green = {0, 230, 0};

    for (int shade = 0; shade <= SHADES; shade++) {
        palette[COLOUR_ZERO - shade] =
            (png_color){fade(blue.red, shade), fade(blue.green, shade), fade(blue.blue, shade)};
        palette[COLOUR_ZERO + shade] =
            (png_color){fade(red.red, shade), fade(red.green, shade), fade(red.blue, shade)};
    }
    palette[COLOUR_NONFINITE] = green;
}

/* clang-format off */
#define FUNCTIONS(X) \
    X(png_create_info_struct) X(png_create_write_struct) X(png_destroy_write_struct) \
    X(png_error) X(png_get_error_ptr) X(png_get_io_ptr) X(png_longjmp) X(png_set_IHDR) \
    X(png_set_PLTE) X(png_set_compression_level) X(png_set_longjmp_fn) X(png_set_write_fn) \
    X(png_write_chunk_data) X(png_write_chunk_end) X(png_write_chunk_start) X(png_write_end) \
    X(png_write_info) X(png_write_row)
/* clang-format on */

LIBRARY(libpng, LIBPNG, FUNCTIONS)

static void take_bytes(png_structp png, png_bytep bytes, size_t length)
{
    struct picture *picture = libpng.png_get_io_ptr(png);

    if (length > picture->reader.size - picture->written)
        libpng.png_error(png, "the picture is larger than its file");
    memcpy(picture->bytes + picture->written, bytes, length);
    picture->written += length;
}

static void flush_nothing(png_structp png)
{
    (void)png;
}

static void give_up(png_structp png, png_const_charp message)
{
    error_set(libpng.png_get_error_ptr(png), EIO, "libpng: %s", message);
    libpng.png_longjmp(png, 1);
}

static void write_chunks(png_structp png, png_infop info, struct picture *picture,
                         const uint8_t *pixels)
{
    const struct frame *frame = &picture->frame;
    png_color palette[PNG_MAX_PALETTE_LENGTH];

    fill_palette(palette);
    libpng.png_set_write_fn(png, picture, take_bytes, flush_nothing);
    libpng.png_set_compression_level(png, 0);
    libpng.png_set_IHDR(png, info, frame->width, frame->height, 8, PNG_COLOR_TYPE_PALETTE,
                        PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    libpng.png_set_PLTE(png, info, palette, PNG_MAX_PALETTE_LENGTH);
    libpng.png_write_info(png, info);
    for (size_t y = 0; y < frame->height; y++)
        libpng.png_write_row(png, pixels + y * frame->width);
    /* What is left must hold two frames: that of the filling, and the closing chunk. */
    libpng.png_write_chunk_start(
        png, (png_const_bytep) "fiLl",
        (png_uint_32)(picture->reader.size - picture->written - 2 * (size_t)CHUNK_FRAME_BYTES));
    for (size_t end = (size_t)picture->reader.size - CHUNK_FRAME_BYTES - sizeof(uint32_t);
         picture->written < end;)
        libpng.png_write_chunk_data(png, &(png_byte){0}, 1);
    libpng.png_write_chunk_end(png);
    libpng.png_write_end(png, NULL);
}

static int write_or_fail(png_structp png, png_infop info, struct picture *picture,
                         const uint8_t *pixels)
{
    if (setjmp(*libpng.png_set_longjmp_fn(png, longjmp, sizeof(jmp_buf))))
        return -1;
    write_chunks(png, info, picture, pixels);
    return 0;
}

static int encode(struct picture *picture, const uint8_t *pixels, struct error *error)
{
    if (!libpng_load())
        return fail_code(error, ENOSYS, LIBRARY_MISSING(LIBPNG, "libpng16-16"));
    png_structp png = libpng.png_create_write_struct(PNG_LIBPNG_VER_STRING, error, give_up, NULL);
    png_infop info = libpng.png_create_info_struct(png);
    int result = info ? write_or_fail(png, info, picture, pixels) : fail_memory(error);

    libpng.png_destroy_write_struct(&png, &info);
    if (result < 0)
        picture->written = 0;
    return result;
}

static int draw(struct picture *picture, struct read_ctx *ctx, struct error *error)
{
    size_t count = (size_t)picture->frame.width * picture->frame.height;
    double *peaks = read_ctx_push(ctx, count * (sizeof *peaks + 1));

    if (!peaks)
        return fail_memory(error);
    memset(peaks, 0, count * sizeof *peaks);
    int result = find_peaks(picture, ctx, peaks, error);
    if (result == 0) {
        uint8_t *pixels = (uint8_t *)(peaks + count);

        choose_colours(peaks, count, pixels);
        result = encode(picture, pixels, error);
    }
    read_ctx_pop(ctx);
    return result;
}

/* ---- The view ---- */

static int read_picture(const struct reader *self, struct read_ctx *ctx, uint64_t offset,
                        size_t length, uint8_t *out, struct error *error)
{
    struct picture *picture = (struct picture *)self;

    lock_acquire(&picture->lock);
    int result = picture->written > 0 ? 0 : draw(picture, ctx, error);
    lock_release(&picture->lock);
    if (result == 0)
        memcpy(out, picture->bytes + offset, length);
    return result;
}

static int picture_parts(const struct reader *self, uint64_t offset, uint64_t length,
                         reader_visit visit, void *context, struct error *error)
{
    const struct reader *data = ((const struct picture *)self)->data;

    (void)offset, (void)length;
    return visit(context, data, 0, data->size, error);
}

/* PNG has no empty picture. */
static enum dtype picture_type(const struct tensor *tensor)
{
    return dtype_decodable(tensor->type) && tensor_elements(tensor) > 0 ? tensor->type
                                                                        : DTYPE_COUNT;
}

/* Each line has one byte before it. The framing of deflate and of chunks adds less than a 64th. */
static uint64_t picture_size(const struct tensor *tensor, enum dtype type)
{
    struct frame frame = frame_of(tensor);
    uint64_t lines = ((uint64_t)frame.width + 1) * frame.height;

    (void)type;
    return FIXED_BYTES + lines + lines / 64;
}

static const struct reader *picture_reader(struct arena *arena, const struct tensor *tensor,
                                           enum dtype type)
{
    static const struct reader_ops ops = {.read = read_picture, .parts = picture_parts};
    uint64_t size = picture_size(tensor, type);
    struct picture *picture = arena_alloc(arena, sizeof *picture + (size_t)size);

    if (!picture)
        return NULL;
    *picture = (struct picture){
        {&ops, size}, tensor->data, type, frame_of(tensor), .lock = LOCK_INIT(LOCK_READER)};
    return &picture->reader;
}

const struct view png_view = {.name = "png",
                              .on_request = true,
                              .decoded = true,
                              .type = picture_type,
                              .suffix = "png",
                              .size = picture_size,
                              .reader = picture_reader};
