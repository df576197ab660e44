/* Checks and small terms that several families of ops share. */
#ifndef DPT_COMPILER_ONNX_OPS_OPERANDS_H
#define DPT_COMPILER_ONNX_OPS_OPERANDS_H

#include "compiler/onnx/node.h"

/* X, which is the input NAME, and must have SHAPE unless it is NULL. */
dpt_term *dpt_onnx_shaped(dpt_term *x, const char *name, dpt_shape shape);
/* The same, but it must hold integers. */
dpt_term *dpt_onnx_integral(dpt_term *x, const char *name);
/* The optional input NAME, which must have SHAPE. */
dpt_term *dpt_onnx_optional_shaped(dpt_onnx_node *node, const char *name, dpt_shape shape);
/* The integers from 0 to below COUNT, with so many axes of size 1 BEHIND them. */
dpt_term *dpt_onnx_places(dpt_algebra *algebra, int64_t count, int behind);
/* X at PLACE along AXIS, which goes. */
dpt_term *dpt_onnx_at(dpt_term *x, int axis, int64_t place);

#endif
