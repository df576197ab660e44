/* What the passes that find a layer among primitives share. They run before `differentiate`, so that there is no
 * backward pattern to match. What they replace stays until remove-dead-code, and so still serves any other reader. */
#ifndef DPT_PASSES_MATCH_PATTERNS_H
#define DPT_PASSES_MATCH_PATTERNS_H

#include "compiler/ir/builder.h"
#include "compiler/ir/model.h"

/* Gives what is to stand for the op's result, made with BUILDER after the op; or NULL. */
typedef dpt_value *dpt_matcher(dpt_builder *builder, dpt_op *op, void *context);
DPT_MUST_USE dpt_status dpt_match_ops(dpt_graph *graph, dpt_matcher *match, void *context);

/* VALUE's producer, if it is of that kind, or a Map of that function; otherwise NULL. Both take NULL. */
dpt_op *dpt_made_by(const dpt_value *value, dpt_op_kind kind);
dpt_op *dpt_mapped_by(const dpt_value *value, const char *function);
/* The same for an Add, Sub, Mul or Div, which must broadcast as NumPy does. */
dpt_op *dpt_combined_by(const dpt_value *value, dpt_op_kind kind);

/* VALUE is GAIN times what this gives, plus SHIFT, which are updated. It looks through one op, or gives NULL. */
dpt_value *dpt_before_affine(const dpt_value *value, double *gain, double *shift);
/* Through every such op that shifts nothing. */
dpt_value *dpt_before_scales(dpt_value *value, double *gain);
/* Whether a constant of a file is that number, but for the rounding of a few floats. */
bool dpt_is_about(double found, double wanted);

/* X in that shape, by a Reshape if need be. */
dpt_value *dpt_reshaped(dpt_builder *builder, dpt_value *x, dpt_shape shape);

#endif
