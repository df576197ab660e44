/* A node of an ONNX model, as the code that imports its op sees it. Each file in ops/ holds a family, with its table
 * below. Bad input is refused with dpt_fail, which does not return; the error gets the node's place. */
#ifndef DPT_COMPILER_ONNX_NODE_H
#define DPT_COMPILER_ONNX_NODE_H

#include "compiler/terms/term.h"
#include "formats/onnx/tensor.h"

typedef struct dpt_onnx_node dpt_onnx_node;

typedef struct dpt_onnx_op {
    const char *type; /* NULL ends a table */
    /* Gives the first output, and puts any others in `outputs`. */
    dpt_term *(*import)(dpt_onnx_node *node);
    const char *inputs;  /* their names, in order, with spaces between; NULL: any number, none of them absent */
    const char *variant; /* for an `import` that serves several ops */
    /* The attributes that change no result. Any other that `import` does not ask for is an error. */
    const char *ignores;
} dpt_onnx_op;

extern const dpt_onnx_op dpt_onnx_attention_ops[], dpt_onnx_elementwise_ops[], dpt_onnx_index_ops[],
    dpt_onnx_loss_ops[], dpt_onnx_norm_ops[], dpt_onnx_product_ops[], dpt_onnx_recurrent_ops[],
    dpt_onnx_reduction_ops[], dpt_onnx_resample_ops[], dpt_onnx_shape_ops[], dpt_onnx_source_ops[],
    dpt_onnx_border_ops[], dpt_onnx_convolution_ops[], dpt_onnx_grid_ops[], dpt_onnx_pool_ops[];
/* All those tables, and then NULL. */
extern const dpt_onnx_op *const dpt_onnx_families[];
/* NULL if dpt has none for this standard op. */
const dpt_onnx_op *dpt_onnx_op_find(const char *type);

struct dpt_onnx_node {
    const dpt_onnx_op *op;
    dpt_algebra *algebra;
    dpt_arena *arena;
    int64_t opset;
    dpt_terms inputs;   /* NULL where one is absent */
    dpt_term **outputs; /* one that the node names and `import` leaves NULL is an error, once it is read */
    size_t output_count;
    DPT_VEC(const Onnx__AttributeProto *) attrs;
    bool *is_asked; /* by attribute */
};

/* By the names in the op's table. */
dpt_term *dpt_onnx_input(dpt_onnx_node *node, const char *name);
dpt_term *dpt_onnx_optional(dpt_onnx_node *node, const char *name);
/* The same, but it must have from LEAST to MOST axes. */
dpt_term *dpt_onnx_ranked(dpt_onnx_node *node, const char *name, int least, int most);
/* Sets an output after the first, if the node has that many. */
void dpt_onnx_give(dpt_onnx_node *node, size_t index, dpt_term *term);

/* NULL if the node lacks it. */
const Onnx__AttributeProto *dpt_onnx_attr(dpt_onnx_node *node, const char *name);
int64_t dpt_onnx_int(dpt_onnx_node *node, const char *name, int64_t otherwise);
float dpt_onnx_float(dpt_onnx_node *node, const char *name, float otherwise);
/* One of the words in CHOICES; by default the first. */
const char *dpt_onnx_choice(dpt_onnx_node *node, const char *name, const char *choices);
const char *dpt_onnx_text(dpt_onnx_node *node, const char *name, const char *otherwise);
/* The known input NAME, if the op has one and the node gives it, or else the attribute NAME, as older opsets have it.
 * With neither, a list has NULL items. */
dpt_ints dpt_onnx_ints(dpt_onnx_node *node, const char *name);
double dpt_onnx_number(dpt_onnx_node *node, const char *name, double otherwise);
/* The attribute `axis`, as one of X's. */
int dpt_onnx_axis(dpt_onnx_node *node, const dpt_term *x, int64_t otherwise);
/* LIST as a set of RANK axes. */
dpt_axes dpt_onnx_axes(dpt_onnx_node *node, dpt_ints list, int rank);

/* Both fail on a type that dpt does not compute with. */
dpt_domain dpt_onnx_domain(dpt_algebra *algebra, int64_t type);
dpt_term *dpt_onnx_constant(dpt_algebra *algebra, const Onnx__TensorProto *tensor);

#endif
