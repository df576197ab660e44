/* What the files behind weights.h share. They work on the ModelProto itself, before any node is imported. */
#ifndef DPT_COMPILER_ONNX_INITIALIZERS_H
#define DPT_COMPILER_ONNX_INITIALIZERS_H

#include "compiler/onnx/weights.h"
#include "formats/onnx/tensor.h"

/* A set of uses. Each bit says that some use is so, and the sets of several readers join by `|`. */
enum {
    DPT_USE_ANY = 1 << 0,
    DPT_USE_LOSS = 1 << 1,      /* it takes a gradient from the loss */
    DPT_USE_STATISTIC = 1 << 2, /* BatchNormalization's mean or var */
    DPT_USE_LAYER = 1 << 3,     /* even one element would be a weight there */
    DPT_USE_GATHER = 1 << 4,
    DPT_USE_MUL = 1 << 5,
    DPT_USE_NOT_TABLE = 1 << 6, /* Mul aside */
    DPT_USE_NOT_FILLER = 1 << 7,
    DPT_USE_NOT_ANGLE = 1 << 8,
};

typedef struct dpt_onnx_reader {
    char **input; /* of a node; NULL for the output of a graph */
    unsigned uses;
} dpt_onnx_reader;

/* The verdicts up to DPT_VERDICT_STATISTIC make a state; the others say why it is a constant. */
typedef enum {
    DPT_VERDICT_PARAMETER,
    DPT_VERDICT_STATISTIC,
    DPT_VERDICT_SCALAR,
    DPT_VERDICT_MASK,
    DPT_VERDICT_TABLE,
    DPT_VERDICT_FILLER,
    DPT_VERDICT_ANGLE,
    DPT_VERDICT_NO_GRADIENT,
    DPT_VERDICT_COUNT,
} dpt_onnx_verdict;

/* One of the main graph's, of a floating-point type. */
typedef struct dpt_onnx_initializer {
    Onnx__TensorProto *tensor;
    DPT_VEC(dpt_onnx_reader *) readers; /* in order of node and input */
    unsigned uses;
    const void *floats;
    int64_t count, masked; /* its elements, and those that are -100 or less */
    bool is_uniform;
    bool is_new, is_new_bias; /* --num-labels made it, and it has no `floats` */
    size_t copies;            /* that were split from it */
    dpt_onnx_verdict verdict;
    const struct dpt_onnx_initializer *twin; /* the one whose state it shares, or NULL */
    dpt_onnx_weight weight;
} dpt_onnx_initializer;

typedef struct dpt_onnx_survey {
    DPT_VEC(dpt_onnx_initializer *) initializers;
    dpt_map names; /* of all values outside functions */
    bool has_dropout, has_batch_norm, has_attention;
} dpt_onnx_survey;

static inline float dpt_onnx_initializer_at(const dpt_onnx_initializer *initializer, int64_t index)
{
    float element;
    memcpy(&element, (const char *)initializer->floats + (size_t)index * sizeof element, sizeof element);
    return element;
}

/* Whether NODE is one of the standard ops in TYPES, which spaces separate. NODE may be NULL. */
bool dpt_onnx_node_among(const Onnx__NodeProto *node, const char *types);
/* The name of the output that the loss reads; "" if the graph has none. */
const char *dpt_onnx_loss_output(const dpt_model *model);
/* Lists the initializers, each with its `tensor`, `readers` and `uses`. */
DPT_MUST_USE dpt_status dpt_onnx_find_uses(dpt_model *model, dpt_onnx_survey *out_survey);
/* Gives each parameter that repeats another its `twin`, and `weight.is_transposed`. */
void dpt_onnx_find_twins(dpt_arena *arena, const dpt_onnx_survey *survey);
/* Adds to the summary what was decided. */
void dpt_onnx_tell_decisions(dpt_model *model, const dpt_onnx_survey *survey);

#endif
