/* The functions that the rows of ops.c name, and what they share. Shape rules are in infer_*.c, placement rules in
 * placement.c, and gradient rules in gradients.c. Errors gain their place from the caller. */
#ifndef DPT_COMPILER_OPS_RULES_H
#define DPT_COMPILER_OPS_RULES_H

#include "compiler/ir/builder.h"

typedef dpt_status dpt_infer_rule(dpt_arena *arena, dpt_op *op);
dpt_infer_rule dpt_infer_fc, dpt_infer_conv, dpt_infer_conv_transpose, dpt_infer_pool, dpt_infer_lrn, dpt_infer_dropout,
    dpt_infer_dropout_gradient, dpt_infer_prelu, dpt_infer_spatial_bn, dpt_infer_batch_norm,
    dpt_infer_batch_norm_gradient, dpt_infer_channel_moments, dpt_infer_stored_moments;
dpt_infer_rule dpt_infer_gradient, dpt_infer_same, dpt_infer_in_place, dpt_infer_scalar;
dpt_infer_rule dpt_infer_binary, dpt_infer_sum_reduce_like, dpt_infer_pow, dpt_infer_weighted_sum, dpt_infer_lp_norm,
    dpt_infer_concat, dpt_infer_split, dpt_infer_reshape, dpt_infer_flatten, dpt_infer_resize_like,
    dpt_infer_order_switch, dpt_infer_cast, dpt_infer_fill;
dpt_infer_rule dpt_infer_softmax, dpt_infer_softmax_with_loss, dpt_infer_loss_by_label, dpt_infer_sigmoid_cross_entropy,
    dpt_infer_distance, dpt_infer_contrastive_loss, dpt_infer_accuracy, dpt_infer_label_mask;
dpt_infer_rule dpt_infer_counter, dpt_infer_learning_rate, dpt_infer_optimizer, dpt_infer_lars, dpt_infer_loss_scale;

typedef dpt_status dpt_place_rule(const dpt_placing *placing);
dpt_place_rule dpt_place_unknown, dpt_place_batch_norm, dpt_place_sum, dpt_place_product, dpt_place_binary_gradient,
    dpt_place_sum_reduce_like, dpt_place_scale, dpt_place_weighted_sum, dpt_place_as_first, dpt_place_take_rows,
    dpt_place_by_last_axis, dpt_place_stop_request, dpt_place_collective, dpt_place_reduce_scatter, dpt_place_update;

typedef void dpt_gradient_rule(const dpt_backward *backward);
dpt_gradient_rule dpt_gradient_div, dpt_gradient_scale, dpt_gradient_pow, dpt_gradient_sum, dpt_gradient_weighted_sum,
    dpt_gradient_max, dpt_gradient_concat, dpt_gradient_split, dpt_gradient_reshape;

/* Sets the shape of output INDEX, if the op has it. */
void dpt_infer_set(dpt_op *op, size_t index, dpt_shape shape);
/* VALUE, if present, must have SHAPE; if its own is unknown, it takes that one. */
DPT_MUST_USE dpt_status dpt_expect_shape(dpt_value *value, dpt_shape shape);
/* The same, but any shape with as many elements will do. */
DPT_MUST_USE dpt_status dpt_expect_count(dpt_value *value, dpt_shape shape);
DPT_MUST_USE dpt_status dpt_expect_rank(const dpt_value *value, int least, int most);
DPT_MUST_USE dpt_status dpt_expect_type(const dpt_value *value, dpt_type type);
/* Refuses an attribute that is set to anything but the one value that we implement. */
DPT_MUST_USE dpt_status dpt_expect_default(const dpt_op *op, const char *name, int64_t implemented);
/* Reads `axis`, which may count from the end, and writes it back as a number from 0 to below LIMIT. */
DPT_MUST_USE dpt_status dpt_infer_axis(dpt_arena *arena, dpt_op *op, int fallback, int limit, int *out_axis);

/* Caffe2's DataType number for TYPE. */
int64_t dpt_caffe2_type_number(dpt_type type);

/* Where the first axis of a binary op's operand SIDE (0 or 1), of that RANK, lies among OUT_RANK axes. */
int dpt_broadcast_offset(const dpt_op *op, int side, int rank, int out_rank);

#endif
