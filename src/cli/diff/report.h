/* What diff prints. */
#ifndef CLI_DIFF_REPORT_H
#define CLI_DIFF_REPORT_H

#include "analysis/compare.h"

/* Prints what differs, and returns the exit status. "partial": not all could be compared. */
int print_differences(const struct comparison *comparison, bool qualified, bool partial, bool json);

#endif
