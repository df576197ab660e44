/* The operator table: one row holds all that the compiler knows of an op. Ops use Caffe2's vocabulary, widened by
 * attributes where Caffe differs; the rows in ops.c give each op's operands and attributes. */
#ifndef DPT_COMPILER_OPS_OPS_H
#define DPT_COMPILER_OPS_OPS_H

#include "compiler/ir/graph.h"

/* clang-format off */
typedef enum {
    DPT_OP_UNKNOWN,
    /* layers */
    DPT_OP_FC, DPT_OP_FC_GRADIENT, DPT_OP_CONV, DPT_OP_CONV_GRADIENT,
    DPT_OP_CONV_TRANSPOSE, DPT_OP_CONV_TRANSPOSE_GRADIENT,
    DPT_OP_MAX_POOL, DPT_OP_MAX_POOL_GRADIENT, DPT_OP_AVERAGE_POOL, DPT_OP_AVERAGE_POOL_GRADIENT,
    DPT_OP_LRN, DPT_OP_LRN_GRADIENT, DPT_OP_DROPOUT, DPT_OP_DROPOUT_GRADIENT,
    DPT_OP_SPATIAL_BN, DPT_OP_SPATIAL_BN_GRADIENT, DPT_OP_BATCH_NORM, DPT_OP_BATCH_NORM_GRADIENT,
    DPT_OP_BATCH_NORM_AGAIN, DPT_OP_CHANNEL_MOMENTS, DPT_OP_STORED_MOMENTS, DPT_OP_RUNNING_MOMENTS,
    /* activations */
    DPT_OP_RELU, DPT_OP_RELU_GRADIENT, DPT_OP_LEAKY_RELU, DPT_OP_LEAKY_RELU_GRADIENT, DPT_OP_ELU, DPT_OP_ELU_GRADIENT,
    DPT_OP_SIGMOID, DPT_OP_SIGMOID_GRADIENT, DPT_OP_TANH, DPT_OP_TANH_GRADIENT,
    DPT_OP_SOFTMAX, DPT_OP_SOFTMAX_GRADIENT, DPT_OP_PRELU, DPT_OP_PRELU_GRADIENT,
    /* arithmetic */
    DPT_OP_ADD, DPT_OP_ADD_GRADIENT, DPT_OP_SUB, DPT_OP_SUB_GRADIENT, DPT_OP_MUL, DPT_OP_MUL_GRADIENT, DPT_OP_DIV,
    DPT_OP_SUM_REDUCE_LIKE, DPT_OP_NEGATIVE, DPT_OP_SCALE, DPT_OP_POW, DPT_OP_SQR,
    DPT_OP_SUM, DPT_OP_WEIGHTED_SUM, DPT_OP_MAX, DPT_OP_MAX_GRADIENT,
    DPT_OP_SUM_ELEMENTS, DPT_OP_SUM_ELEMENTS_GRADIENT, DPT_OP_AVERAGED_LOSS, DPT_OP_AVERAGED_LOSS_GRADIENT,
    DPT_OP_LP_NORM, DPT_OP_LP_NORM_GRADIENT, DPT_OP_SUM_SQR_ELEMENTS,
    /* shapes and copies */
    DPT_OP_CONCAT, DPT_OP_SPLIT, DPT_OP_RESHAPE, DPT_OP_FLATTEN, DPT_OP_RESIZE_LIKE, DPT_OP_NCHW2NHWC, DPT_OP_NHWC2NCHW,
    DPT_OP_CAST, DPT_OP_COPY, DPT_OP_STOP_GRADIENT, DPT_OP_TAKE_ROWS,
    /* losses */
    DPT_OP_SOFTMAX_WITH_LOSS, DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT,
    DPT_OP_LABEL_CROSS_ENTROPY, DPT_OP_LABEL_CROSS_ENTROPY_GRADIENT,
    DPT_OP_SIGMOID_CROSS_ENTROPY, DPT_OP_SIGMOID_CROSS_ENTROPY_GRADIENT,
    DPT_OP_SQUARED_L2_DISTANCE, DPT_OP_SQUARED_L2_DISTANCE_GRADIENT,
    DPT_OP_HINGE_LOSS, DPT_OP_HINGE_LOSS_GRADIENT, DPT_OP_CONTRASTIVE_LOSS, DPT_OP_CONTRASTIVE_LOSS_GRADIENT,
    DPT_OP_ACCURACY, DPT_OP_LABEL_MASK,
    /* updates */
    DPT_OP_CREATE_MUTEX, DPT_OP_ITER, DPT_OP_ATOMIC_ITER, DPT_OP_LEARNING_RATE, DPT_OP_MOMENTUM_SGD_UPDATE,
    DPT_OP_ADAM, DPT_OP_ADAGRAD, DPT_OP_RMS_PROP, DPT_OP_LARS, DPT_OP_UPDATE, DPT_OP_LOSS_SCALE,
    DPT_OP_ACCUMULATE, DPT_OP_STOP_REQUEST,
    /* fills */
    DPT_OP_CONSTANT_FILL, DPT_OP_GIVEN_TENSOR_FILL, DPT_OP_XAVIER_FILL, DPT_OP_MSRA_FILL, DPT_OP_GAUSSIAN_FILL,
    DPT_OP_UNIFORM_FILL, DPT_OP_UNIFORM_INT_FILL,
    /* collectives */
    DPT_OP_ALLREDUCE, DPT_OP_REDUCE_SCATTER, DPT_OP_ALLGATHER, DPT_OP_BROADCAST,
    DPT_OP_COUNT
} dpt_op_kind;
/* clang-format on */

/* What an op needs of one input before the replicas can each run it alone. */
typedef enum {
    DPT_AS_IS,
    DPT_NEEDS_WHOLE, /* a partial must be reduced first */
    DPT_NEEDS_ROWS,  /* a whole value with a row for each sample must be cut to this device's rows */
} dpt_need;

/* A placement rule reads `in`, and fills `needs` (zeroed) and `out`. An absent input is DPT_REPLICATED. */
typedef struct dpt_placing {
    const dpt_op *op;
    const dpt_placement *in;
    dpt_need *needs;
    dpt_placement *out;
} dpt_placing;

/* A gradient rule adds the ops that give `dx` from `dy`. An output that nothing depends on has no `dy`. */
typedef struct dpt_backward {
    struct dpt_builder *builder;
    const dpt_op *op;
    dpt_value *const *dy;
    const char *const *wanted; /* for each input, the name for its gradient; NULL if none is wanted */
    dpt_value **dx;
} dpt_backward;

enum {
    DPT_IS_INTERNAL = 1 << 0,  /* only dpt makes it: a net may not */
    DPT_IS_OPTIMIZER = 1 << 1, /* its role is always update */
    DPT_IS_FILL = 1 << 2,      /* its input, if any, gives only the shape */
    DPT_IS_RANDOM = 1 << 3,    /* it gets a `stream` attribute */
    DPT_IS_COLLECTIVE = 1 << 4,
    DPT_IS_LOSS = 1 << 5,       /* an unread scalar that comes from it is a loss */
    DPT_AVERAGES = 1 << 6,      /* over the batch, so it gets a `replicas` attribute */
    DPT_HAS_TEST_MODE = 1 << 7, /* `is_test` */
    DPT_NO_GRADIENT = 1 << 8,   /* gradients stop here, by design */
    DPT_ACROSS_AXIS = 1 << 9,   /* it mixes the elements along `axis`, and so the rows if that is 0 */
    DPT_DECAYS = 1 << 10,       /* Caffe2's optimisers decay its input 1 */
    DPT_MULTIPLIES = 1 << 11,   /* under --dtype, it and its gradient get a `compute` attribute */
};

typedef struct dpt_op_info {
    const char *name;
    const char *aliases;
    /* A letter for each operand. Capitals are optional, and '*' repeats the last.
     *   inputs    x  floats, a row for each sample     g  the same, and the op is linear in it, so it may be partial
     *             i  int32 labels, by rows             a, n  as g and x, of any type
     *             w  floats needed whole               c, d  an int64 counter and doubles, needed whole
     *             l  statistics of a device's rows     s  only its shape is read      h  a handle
     *   outputs   x  by rows      p  summed over the rows      w  whole      h  a handle */
    const char *inputs, *outputs;
    /* The attributes that it implements, each as NAME:KIND, with KIND one of i f s I F (int, float, string, lists) or
     * ? for any. A gradient op takes those of its forward op as well. */
    const char *attrs;
    unsigned flags;
    /* Checks the inputs, sets the outputs' types and shapes, and rewrites the attributes in one spelling. */
    dpt_status (*infer)(dpt_arena *arena, dpt_op *op);
    dpt_status (*place)(const dpt_placing *placing); /* NULL: the letters say it all */
    /* The gradient is one op of kind `op`. It reads what `reads` lists: iN, oN and gN are input N, output N and the
     * gradient of output N. Its outputs are the gradients of the inputs that `writes` lists. Or `rule` builds it. */
    struct {
        dpt_op_kind op;
        const char *reads, *writes;
        void (*rule)(const dpt_backward *backward);
    } gradient;
    dpt_op_kind forward; /* for a gradient op, whose */
    unsigned weights;    /* a bit for each input that is usually a weight */
    /* A bit for each input and output whose channels come last under order="NHWC". */
    unsigned spatial_inputs, spatial_outputs;
} dpt_op_info;

extern const dpt_op_info dpt_ops[DPT_OP_COUNT];

/* Where SpatialBN has its running mean, its running variance, and the factor that Caffe keeps with them. */
static const struct {
    size_t input, output;
} dpt_running_slots[] = {{3, 1}, {4, 2}, {5, 5}};

/* The row of DPT_OP_UNKNOWN if there is none by that name. */
const dpt_op_info *dpt_op_lookup(const char *type);
/* The lower-case letter of a signature for the operand at INDEX; 0 past its end. */
char dpt_signature_letter(const char *signature, size_t index);
bool dpt_signature_requires(const char *signature, size_t index);
bool dpt_op_reads_label(const dpt_op *op, size_t index);
/* The KIND letter of an attribute that INFO implements, or 0. */
char dpt_op_attr_kind(const dpt_op_info *info, const char *name);

/* An op with that many empty slots, or as many as its signature has. It is in no graph yet. */
dpt_op *dpt_op_create(dpt_arena *arena, dpt_op_kind kind, size_t input_count, size_t output_count);
/* Checks the operands against the signature, and infers the outputs if the inputs' shapes are known. */
DPT_MUST_USE dpt_status dpt_op_infer(dpt_arena *arena, dpt_op *op);
/* Fails if the op mixes rows in a way that no reduce can mend. */
DPT_MUST_USE dpt_status dpt_op_place(const dpt_placing *placing);
/* False if the row has no rule. */
bool dpt_op_differentiate(const dpt_backward *backward);

static inline bool dpt_op_is(const dpt_op *op, dpt_op_kind kind)
{
    return op && op->info == &dpt_ops[kind];
}

static inline bool dpt_op_has(const dpt_op *op, unsigned flags)
{
    return op && (op->info->flags & flags);
}

#endif
