/* MLC's group quantisation: the names of its schemes. */
#ifndef DERIVE_MLC_H
#define DERIVE_MLC_H

#include "util/error.h"

struct mlc_scheme;

/* Fails, with the names that are known, for any other. One that packs nothing (q0f16) is known. */
const struct mlc_scheme *mlc_scheme_named(const char *name, struct error *error);

#endif
