/* The picture of diff RUN: a row for each layer, and a column for each step but the first. */
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/diff/diff.h"
#include "util/checked.h"
#include "util/library.h"

#define TITLE "rel_l2 from the step before"

enum {
    GLYPH_WIDTH = 5,
    GLYPH_HEIGHT = 8,
    SCALE = 2, /* pixels for each dot of a letter */
    LETTER = (GLYPH_WIDTH + 1) * SCALE,
    LINE = (GLYPH_HEIGHT + 2) * SCALE,
    MARGIN = 12,
    LABEL_LETTERS_MAX = 48,
    CELL_WIDTH_MAX = 64,
    PLOT_SIDE_MAX = 1600, /* with more cells than that, a pixel shows the largest that it covers */
    KEY_LETTERS = 12,
    KEY_HEIGHT = 8 * LINE,
};

/* Indices of the palette. Those below SHADES are the scale, from no move to the largest. */
enum {
    SHADES = 250,
    COLOUR_NONFINITE = SHADES,
    COLOUR_ABSENT,
    COLOUR_INK,
    COLOUR_PAPER,
    COLOURS
};

struct canvas {
    uint8_t *pixels;
    size_t width;
    size_t height;
    double low; /* the ends of the scale, which is logarithmic */
    double high;
};

/* Where the cells of the rows, or of the columns, lie. */
struct axis {
    size_t start;
    size_t length;
    size_t cells;
};

/* Enough letters to label a picture, which a confined process cannot take from the system. */
static const char letters[] = "? .,-_/=+:0123456789abcdefghijklmnopqrstuvwxyz";

/* For each of those, a byte for each row from the top down. A row's leftmost dot is its 0x10. */
static const uint64_t glyphs[sizeof letters - 1] = {
    0x0e11010204000400, 0x0000000000000000, 0x0000000000000400, 0x0000000000040408,
    0x0000000e00000000, 0x000000000000001f, 0x0102020408081000, 0x00001f001f000000,
    0x0004041f04040000, 0x0000040000040000, 0x0e11111511110e00, 0x040c140404041f00,
    0x0e11010608101f00, 0x1e01010e01011e00, 0x02060a121f020200, 0x1f101e0101011e00,
    0x0708101e11110e00, 0x1f01020204040400, 0x0e11110e11110e00, 0x0e11110f01021c00,
    0x00000e010f110f00, 0x10101e1111111e00, 0x00000f1010100f00, 0x01010f1111110f00,
    0x00000e111f100f00, 0x07081e0808080800, 0x00000f11110f011e, 0x10101e1111111100,
    0x04000c0404040e00, 0x020006020202021c, 0x101012141c121100, 0x0c04040404040700,
    0x00001e1515151500, 0x00001e1111111100, 0x00000e1111110e00, 0x00001e11111e1010,
    0x00000f11110f0101, 0x0000171810101000, 0x00000f100e011e00, 0x08081e0808080700,
    0x0000111111110f00, 0x000011110a0a0400, 0x0000111515150a00, 0x0000110a040a1100,
    0x00001111110f011e, 0x00001f0204081f00,
};

/* Capitals are drawn as small letters, and what it lacks as a question mark. */
static bool glyph_has_dot(char letter, size_t row, size_t column)
{
    const char *found = memchr(letters, tolower((unsigned char)letter), sizeof letters - 1);

    return glyphs[found ? found - letters : 0] >>
               (8 * (GLYPH_HEIGHT - 1 - row) + GLYPH_WIDTH - 1 - column) &
           1;
}

static size_t cell_start(struct axis axis, size_t cell)
{
    return axis.start + cell * axis.length / axis.cells;
}

static size_t cell_length(struct axis axis, size_t cell)
{
    return (size_t)max_u64(1, cell_start(axis, cell + 1) - cell_start(axis, cell));
}

/* Where cells share a pixel the larger move wins, and any move wins over none. */
static void paint(struct canvas *canvas, size_t x, size_t y, size_t width, size_t height,
                  uint8_t colour)
{
    for (size_t row = y; row < y + height && row < canvas->height; row++) {
        for (size_t column = x; column < x + width && column < canvas->width; column++) {
            uint8_t *pixel = &canvas->pixels[row * canvas->width + column];

            if (*pixel >= COLOUR_ABSENT || (colour > *pixel && colour != COLOUR_ABSENT))
                *pixel = colour;
        }
    }
}

/* A long name keeps its end, which has its number. */
static const char *label_of(const char *name)
{
    return name + strlen(name) - min_u64(strlen(name), LABEL_LETTERS_MAX);
}

/* From x and y on: to the right, or else turned to read downwards. */
static void write_text(struct canvas *canvas, size_t x, size_t y, const char *text, bool turned)
{
    for (size_t along = 0; *text; text++, along += LETTER) {
        for (size_t row = 0; row < GLYPH_HEIGHT; row++) {
            for (size_t column = 0; column < GLYPH_WIDTH; column++) {
                size_t forward = along + column * SCALE;

                if (glyph_has_dot(*text, row, column))
                    paint(canvas, x + (turned ? (GLYPH_HEIGHT - 1 - row) * SCALE : forward),
                          y + (turned ? forward : row * SCALE), SCALE, SCALE, COLOUR_INK);
            }
        }
    }
}

static void find_scale(struct canvas *canvas, const struct movement *movement)
{
    canvas->low = DBL_MAX;
    for (size_t i = 0; i < movement->layers.count * movement->move_count; i++) {
        double move =
            movement->layers.items[i / movement->move_count].moves[i % movement->move_count];

        if (isfinite(move) && move > 0) {
            canvas->low = fmin(canvas->low, move);
            canvas->high = fmax(canvas->high, move);
        }
    }
    canvas->high = canvas->high > 0 ? canvas->high : 1;
    canvas->low = fmin(canvas->low, canvas->high / 2);
}

static uint8_t colour_of(const struct canvas *canvas, double move)
{
    if (!isfinite(move))
        return isnan(move) ? COLOUR_ABSENT : COLOUR_NONFINITE;
    if (move == 0)
        return 0;
    return (uint8_t)(1 + (SHADES - 2) * (log(move) - log(canvas->low)) /
                             (log(canvas->high) - log(canvas->low)));
}

static void draw_cells(struct canvas *canvas, const struct movement *movement,
                       const char *const *steps, struct axis across, struct axis down)
{
    size_t free_y = 0, free_x = 0;

    for (size_t row = 0; row < movement->layers.count; row++) {
        const struct layer_moves *layer = &movement->layers.items[row];
        const char *label = label_of(layer->name);
        size_t y = cell_start(down, row);

        for (size_t column = 0; column < across.cells; column++)
            paint(canvas, cell_start(across, column), y, cell_length(across, column),
                  cell_length(down, row), colour_of(canvas, layer->moves[column]));
        if (y >= free_y) {
            write_text(canvas, across.start - (strlen(label) + 1) * LETTER, y + SCALE, label,
                       false);
            free_y = y + LINE;
        }
    }
    for (size_t column = 0; column < across.cells; column++) {
        size_t x = cell_start(across, column) + cell_length(across, column) / 2 - LINE / 2 + SCALE;

        if (x >= free_x) {
            write_text(canvas, x, down.start + down.length + LETTER, label_of(steps[column]), true);
            free_x = x + LINE;
        }
    }
}

static void draw_key(struct canvas *canvas, size_t x, size_t y)
{
    static const struct {
        uint8_t colour;
        const char *meaning;
    } others[] = {{0, "0"}, {COLOUR_NONFINITE, "nan, inf"}, {COLOUR_ABSENT, "absent"}};
    char text[32];

    for (size_t row = 0; row < KEY_HEIGHT; row++)
        paint(canvas, x, y + row, LINE, 1, (uint8_t)(SHADES - 1 - row * (SHADES - 1) / KEY_HEIGHT));
    for (size_t i = 0; i < 3; i++) {
        snprintf(text, sizeof text, "%.2g",
                 canvas->high * pow(canvas->low / canvas->high, (double)i / 2));
        write_text(canvas, x + LINE + LETTER, y + i * (KEY_HEIGHT - LINE) / 2, text, false);
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        size_t top = y + KEY_HEIGHT + (i + 1) * LINE;

        paint(canvas, x, top, LINE, LINE - SCALE, others[i].colour);
        write_text(canvas, x + LINE + LETTER, top, others[i].meaning, false);
    }
}

/* From dark blue through red to yellow, ever lighter, so that it reads without colour too. */
static void fill_palette(png_color palette[COLOURS])
{
    static const png_color stops[] = {{30, 30, 110}, {130, 40, 140}, {225, 85, 70}, {255, 230, 90}};

    for (size_t shade = 1; shade < SHADES; shade++) {
        size_t place = shade * (COUNT_OF(stops) - 1);
        const png_color *from = &stops[place / SHADES], *to = from + 1;
        int share = (int)(place % SHADES);

        palette[shade] =
            (png_color){(png_byte)(from->red + (to->red - from->red) * share / SHADES),
                        (png_byte)(from->green + (to->green - from->green) * share / SHADES),
                        (png_byte)(from->blue + (to->blue - from->blue) * share / SHADES)};
    }
    palette[0] = palette[COLOUR_INK] = (png_color){0, 0, 0};
    palette[COLOUR_NONFINITE] = (png_color){0, 230, 0};
    palette[COLOUR_ABSENT] = (png_color){200, 200, 200};
    palette[COLOUR_PAPER] = (png_color){255, 255, 255};
}

/* clang-format off */
#define FUNCTIONS(X) \
    X(png_image_write_to_memory)
/* clang-format on */

LIBRARY(libpng, LIBPNG, FUNCTIONS)

static int encode(struct buf *png, const struct canvas *canvas, struct error *error)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = (png_uint_32)canvas->width,
                       .height = (png_uint_32)canvas->height,
                       .format = PNG_FORMAT_RGB_COLORMAP,
                       .colormap_entries = COLOURS};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    png_color palette[COLOURS];

    if (!libpng_load())
        return fail_code(error, ENOSYS, LIBRARY_MISSING(LIBPNG, "libpng16-16"));
    fill_palette(palette);
    bool written =
        buf_extend(png, size) &&
        libpng.png_image_write_to_memory(&image, png->data, &size, 0, canvas->pixels, 0, palette);
    buf_truncate(png, written ? size : 0);
    return written ? 0 : fail_memory(error);
}

int draw_heat_map(struct buf *png, const struct movement *movement, const char *const *steps,
                  struct error *error)
{
    size_t rows = (size_t)max_u64(1, movement->layers.count), columns = movement->move_count;
    size_t row_letters = 0, column_letters = 0;

    for (size_t i = 0; i < movement->layers.count; i++)
        row_letters =
            (size_t)max_u64(row_letters, strlen(label_of(movement->layers.items[i].name)));
    for (size_t i = 0; i < columns; i++)
        column_letters = (size_t)max_u64(column_letters, strlen(label_of(steps[i])));
    size_t cell_width =
        (size_t)min_u64(CELL_WIDTH_MAX, max_u64(LINE, PLOT_SIDE_MAX / 3 / max_u64(1, columns)));
    struct axis across = {MARGIN + (row_letters + 1) * LETTER,
                          (size_t)min_u64(PLOT_SIDE_MAX, columns * cell_width), columns};
    struct axis down = {MARGIN + 2 * LINE, (size_t)min_u64(PLOT_SIDE_MAX, rows * LINE), rows};
    size_t key = across.start + across.length + LINE;
    struct canvas canvas = {
        .width = (size_t)max_u64(key + KEY_LETTERS * LETTER, sizeof TITLE * LETTER) + MARGIN,
        .height =
            down.start + MARGIN +
            (size_t)max_u64(down.length + (column_letters + 1) * LETTER, KEY_HEIGHT + 4 * LINE)};

    if (!(canvas.pixels = malloc(canvas.width * canvas.height)))
        return fail_memory(error);
    memset(canvas.pixels, COLOUR_PAPER, canvas.width * canvas.height);
    find_scale(&canvas, movement);
    write_text(&canvas, MARGIN, MARGIN, TITLE, false);
    draw_cells(&canvas, movement, steps, across, down);
    draw_key(&canvas, key, down.start);
    int result = encode(png, &canvas, error);
    free(canvas.pixels);
    return result;
}
