/* Enough letters to label a picture, which a confined process cannot take from the system. */
#ifndef CLI_DIFF_FONT_H
#define CLI_DIFF_FONT_H

#include <stdbool.h>
#include <stddef.h>

enum {
    GLYPH_WIDTH = 5,
    GLYPH_HEIGHT = 8
};

/* Capitals are drawn as small letters, and what it lacks as a question mark. */
bool glyph_has_dot(char letter, size_t row, size_t column);

#endif
