/* weightfs diff RUN */
#ifndef CLI_DIFF_RUN_H
#define CLI_DIFF_RUN_H

#include "cli/cli.h"

int diff_run(struct invocation *invocation);

#endif
