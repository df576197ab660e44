/* Adds ops to the end of a graph, inferring their shapes. The first error sticks in `status`, and later calls still
 * give ops and values (of unknown shape), so a caller checks once, before it relies on a shape. */
#ifndef DPT_COMPILER_IR_BUILDER_H
#define DPT_COMPILER_IR_BUILDER_H

#include "compiler/ir/op.h"

typedef struct dpt_builder {
    dpt_graph *graph;
    const char *layer, *origin; /* given to each op; errors are placed at `origin` */
    dpt_role role;
    dpt_status status;
} dpt_builder;

typedef struct dpt_names {
    const char *const *items;
    size_t count;
} dpt_names;

#define DPT_LIST(list, type, ...) ((list){(type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)})
/* NULL stands for an optional operand that is absent. */
#define DPT_IN(...) DPT_LIST(dpt_values, dpt_value *, __VA_ARGS__)
#define DPT_OUT(...) DPT_LIST(dpt_names, const char *, __VA_ARGS__)
#define DPT_ATTRS(...) DPT_LIST(dpt_attrs, dpt_attr, __VA_ARGS__)
#define DPT_NO_INPUTS ((dpt_values){0})
#define DPT_NO_ATTRS ((dpt_attrs){0})

/* For ops that stand in for OP or serve it. */
dpt_builder dpt_builder_for(dpt_graph *graph, const dpt_op *op);
/* Names are borrowed. */
dpt_op *dpt_build_op(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, dpt_names outputs, dpt_attrs attrs);
/* The same, for one output. */
dpt_value *dpt_build(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, const char *name, dpt_attrs attrs);
/* The same as dpt_build_op, but it takes over the writing of values that exist, and infers nothing. */
dpt_op *dpt_build_onto(dpt_builder *builder, dpt_op_kind kind, dpt_values inputs, dpt_values outputs, dpt_attrs attrs);
/* NAME and SUFFIX joined, in the graph's arena. */
const char *dpt_build_name(const dpt_builder *builder, const char *name, const char *suffix);

#endif
