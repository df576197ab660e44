/* A plan, described for people. Names are made printable, so each op stays on one line. */
#ifndef DPT_TOOLS_REPORT_REPORT_H
#define DPT_TOOLS_REPORT_REPORT_H

#include "formats/plan/plan.h"

/* What was found, the batch, what is reduced, and how the plan differs from the single-device net. */
void dpt_report_summary(FILE *stream, const Dpt__Plan *plan);
/* Every op of every program but the reference. With ONE_DEVICE, only the first device's. */
void dpt_report_listing(FILE *stream, const Dpt__Plan *plan, bool one_device);
/* Each as " NAME=VALUE". */
void dpt_report_attrs(FILE *stream, const Dpt__Op *op);

/* Prints like fprintf, made printable. */
DPT_PRINTF(2) void dpt_report_print(FILE *stream, const char *format, ...);

#endif
