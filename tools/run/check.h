/* --check: does the plan compute what the single-device net does? Without the flag, these add nothing to a run. */
#ifndef DPT_TOOLS_RUN_CHECK_H
#define DPT_TOOLS_RUN_CHECK_H

#include "tools/run/run.h"

/* Before anything starts. */
DPT_MUST_USE dpt_status dpt_check_is_possible(const dpt_run_options *options, const Dpt__Plan *plan);
/* Whether the check is all that is asked for: no length is given, and no file. Then dpt_check_alone is the run. */
bool dpt_check_is_alone(const dpt_run_options *options);
DPT_MUST_USE dpt_status dpt_check_alone(dpt_run *run);

/* Sets RUN's checker. Destroy that whether or not this succeeds. */
DPT_MUST_USE dpt_status dpt_check_start(dpt_run *run);
/* Collective. dpt_session_step, and the comparison. */
DPT_MUST_USE dpt_status dpt_check_step(dpt_run *run, bool wants_stop, dpt_result *out_result);
/* Prints the largest difference, and fails if it is more than rounding. */
DPT_MUST_USE dpt_status dpt_check_finish(const dpt_run *run);
void dpt_check_destroy(struct dpt_checker *c); /* accepts NULL */

#endif
