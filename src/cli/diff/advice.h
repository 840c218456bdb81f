/* What to do about names that do not match. */
#ifndef CLI_DIFF_ADVICE_H
#define CLI_DIFF_ADVICE_H

#include "cli/selection.h"

/* Says the one option under which most names would match, if there is one. "shared" do now. */
void advise_on_names(const struct selection sides[2], const struct checkpoint *const pair[2],
                     size_t shared);

#endif
