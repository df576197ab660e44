/* The short forms in which signatures are written. Only files that define signatures include this. */
#ifndef DPT_FORMATS_PLAN_NOTATION_H
#define DPT_FORMATS_PLAN_NOTATION_H

#include "formats/plan/signatures.h"

/* clang-format off */
#define LIST_OF(type, ...) {(const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__}) / sizeof(type)}
#define INPUTS(...) .inputs = LIST_OF(dpt_slot, __VA_ARGS__)
#define OUTPUTS(...) .outputs = LIST_OF(dpt_slot, __VA_ARGS__)
#define ATTRS(...) .attrs = LIST_OF(dpt_attr_spec, __VA_ARGS__)

#define OPTIONAL DPT_OPTIONAL
#define REPEATS DPT_REPEATS
#define ANY_TYPE DPT_ANY_TYPE
#define SHAPE_ONLY DPT_SHAPE_ONLY
#define WHOLE DPT_WHOLE
#define SUMMED DPT_SUMMED
#define LINEAR DPT_LINEAR
#define TERM DPT_TERM
#define STAYS_FLOAT DPT_STAYS_FLOAT
#define LIGHT .flags = DPT_IS_LIGHT
#define WEIGHT (DPT_WHOLE | DPT_STORED)
#define HANDLE (DPT_IS_HANDLE | DPT_WHOLE | DPT_UNPLACED)
#define LABELS DPT_IS_LABEL, DPT_INT32
#define COUNTER WEIGHT, DPT_INT64
#define OVER(...) .overwrites = {__VA_ARGS__}

/* An attribute's name and default, and then any of these two. */
#define FIXED .flags = DPT_ATTR_FIXED
#define INTERNAL .flags = DPT_ATTR_INTERNAL
#define INT(name, ...) {name, DPT_ATTR_INT, __VA_ARGS__}
#define FLOAT(name, ...) {name, DPT_ATTR_FLOAT, __VA_ARGS__}
#define TEXT(name, ...) {name, DPT_ATTR_TEXT, 0, __VA_ARGS__}
#define INTS(name, ...) {name, DPT_ATTR_INTS, __VA_ARGS__}
/* These have no default: their absence has a meaning of its own. */
#define SOME_INT(name) {name, DPT_ATTR_INT}
#define SOME_INTS(name) {name, DPT_ATTR_INTS}
#define SOME_FLOATS(name) {name, DPT_ATTR_FLOATS}
#define ANYTHING(name) {name, DPT_ATTR_ANY}
/* clang-format on */

#endif
