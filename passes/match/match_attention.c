/* Assumes shapes, frozen weights marked, and no gradient ops.
 * Guarantees that softmax(scale q k' + bias) v is one Attention, where the batch leads and no gradient must reach the
 * bias. It reads q, k and v where the products before it left them, so the Reshapes, Transposes and Slices between go.
 */
#include "compiler/ir/placement.h"
#include "passes/match/patterns.h"
#include "passes/passes.h"

#include <math.h>

enum { SAMPLE, HEAD, TOKEN, DEPTH, AXES, MOST_BIASES = 4 };

typedef struct {
    const bool *trains; /* by value id, for those that were there at the start: it depends on a parameter */
    size_t old_values;
    const dpt_op *mixer; /* placements mean nothing from this op on */
    bool is_past_mixer;
} matcher;

/* Where the elements of q, k or v lie among those of VALUE. */
typedef struct {
    dpt_value *value;
    int64_t first, sizes[AXES], strides[AXES];
    double gain;
} view;

static bool batch_leads(const dpt_value *x)
{
    return x->placement == DPT_SPLIT && dpt_value_slabs(x) == 1;
}

/* X is [samples, heads, tokens, depth], or lacks the heads; if IS_TURNED, the last two are swapped. */
static view view_of(dpt_value *x, bool is_turned)
{
    int rank = x->shape.rank, axes[AXES] = {0, 1, rank - 2 + is_turned, rank - 1 - is_turned};
    view v = {x, .gain = 1};
    for (int i = 0; i < AXES; i++) {
        v.sizes[i] = i == HEAD && rank < AXES ? 1 : x->shape.dims[axes[i]];
        v.strides[i] = dpt_shape_stride(&x->shape, axes[i]);
    }
    return v;
}

/* Through an op whose result's axis i runs through X with STRIDES[i], from START. Each of the view's axes must lie
 * within one of those. */
static bool look_through_move(view *v, dpt_value *x, int64_t start, const int64_t *strides)
{
    const dpt_shape *shape = &v->value->shape;
    view before = *v;
    unsigned found = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t unit = dpt_shape_stride(shape, axis), place = v->first / unit % shape->dims[axis];
        start += place * strides[axis];
        for (int i = 0; i < AXES; i++) {
            if (v->sizes[i] == 1) {
                found |= 1U << i;
            } else if (v->strides[i] % unit == 0 && v->strides[i] / unit < shape->dims[axis]) {
                found |= 1U << i;
                place += (v->sizes[i] - 1) * (v->strides[i] / unit);
                before.strides[i] = v->strides[i] / unit * strides[axis];
            }
        }
        if (place >= shape->dims[axis])
            return false;
    }
    before.value = x;
    before.first = start;
    *v = before;
    return found == (1U << AXES) - 1;
}

static bool look_through(view *v, bool may_scale)
{
    const dpt_op *op = v->value->producer;
    dpt_value *x = may_scale ? dpt_before_scales(v->value, &v->gain) : v->value;
    if (x != v->value || dpt_op_is(op, DPT_OP_RESHAPE)) {
        v->value = x != v->value ? x : DPT_INPUT(op, "x");
        return true;
    }
    bool slices = dpt_op_is(op, DPT_OP_SLICE) && dpt_op_int(op, "step") == 1;
    if (!slices && !dpt_op_is(op, DPT_OP_TRANSPOSE))
        return false;
    x = DPT_INPUT(op, "x");
    int64_t strides[DPT_MAX_RANK] = {0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        strides[axis] = dpt_shape_stride(&x->shape, slices ? axis : (int)dpt_op_attr(op, "perm")->ints[axis]);
    return look_through_move(v, x, slices ? dpt_op_int(op, "start") * strides[dpt_op_int(op, "axis")] : 0, strides);
}

/* The earliest value that is [samples, tokens, PARTS, heads, depth], with V as its NTH part. Its `value` may be NULL.
 */
static view find_tokens(view v, int64_t parts, int64_t nth, bool may_scale)
{
    const int64_t *sizes = v.sizes, part = sizes[HEAD] * sizes[DEPTH], row = parts * part;
    const int64_t wanted[AXES] = {sizes[TOKEN] * row, sizes[DEPTH], row, 1};
    view found = {0};
    do {
        bool fits = batch_leads(v.value) && v.first == nth * part &&
                    dpt_shape_count(&v.value->shape) == sizes[SAMPLE] * wanted[SAMPLE];
        for (int i = 0; i < AXES; i++)
            fits &= sizes[i] == 1 || v.strides[i] == wanted[i];
        found = fits ? v : found;
    } while (look_through(&v, may_scale));
    return found;
}

static dpt_value *transposed(dpt_builder *builder, dpt_value *x, dpt_shape perm)
{
    return dpt_build(builder, DPT_OP_TRANSPOSE, DPT_IN(x), x->name, DPT_ATTRS(DPT_INTS("perm", perm.dims, perm.rank)));
}

static dpt_value *as_tokens(dpt_builder *builder, view v, int64_t parts)
{
    return dpt_reshaped(builder, v.value,
                        DPT_SHAPE(v.sizes[SAMPLE], v.sizes[TOKEN], parts * v.sizes[HEAD] * v.sizes[DEPTH]));
}

/* X as [samples, tokens, heads * depth]. It is multiplied into GAIN what that leaves out, unless GAIN is NULL. */
static dpt_value *operand(dpt_builder *builder, dpt_value *x, bool is_turned, double *gain)
{
    view v = find_tokens(view_of(x, is_turned), 1, 0, gain);
    if (!v.value) {
        v = view_of(x, is_turned);
        v.value = gain ? dpt_before_scales(x, &v.gain) : x;
        if (x->shape.rank == AXES)
            v.value = transposed(builder, v.value, DPT_SHAPE(SAMPLE, TOKEN + is_turned, HEAD, DEPTH - is_turned));
        else if (is_turned)
            v.value = transposed(builder, v.value, DPT_SHAPE(0, 2, 1));
    }
    if (gain)
        *gain *= v.gain;
    return as_tokens(builder, v, 1);
}

/* The scores are GAIN times the product, plus each bias times its own gain. */
typedef struct {
    const dpt_op *product;
    double gain, bias_gains[MOST_BIASES];
    dpt_value *biases[MOST_BIASES];
    int bias_count;
} scores;

static bool find_scores(const matcher *m, dpt_value *x, scores *s)
{
    const dpt_shape *shape = &x->shape;
    x = dpt_before_scales(x, &s->gain);
    if ((s->product = dpt_made_by(x, DPT_OP_MAT_MUL)))
        return !dpt_op_int(s->product, "transpose_a");
    const dpt_op *add = s->bias_count < MOST_BIASES ? dpt_combined_by(x, DPT_OP_ADD) : NULL;
    for (int turn = 0; add && turn < 2; turn++) {
        dpt_value *rest = DPT_INPUT(add, turn ? "b" : "a"), *bias = DPT_INPUT(add, turn ? "a" : "b");
        scores with_bias = *s;
        with_bias.bias_gains[with_bias.bias_count] = s->gain;
        with_bias.biases[with_bias.bias_count++] = bias;
        if ((size_t)bias->id < m->old_values && !m->trains[bias->id] && dpt_shape_equal(&rest->shape, shape) &&
            find_scores(m, rest, &with_bias)) {
            *s = with_bias;
            return true;
        }
    }
    return false;
}

/* With four axes; NULL if there is none. RANK is the scores'. */
static dpt_value *bias_of(dpt_builder *builder, const scores *s, int rank)
{
    dpt_value *total = NULL;
    for (int i = 0; i < s->bias_count; i++) {
        dpt_value *bias = s->biases[i];
        if (s->bias_gains[i] != 1)
            bias = dpt_build(builder, DPT_OP_SCALE, DPT_IN(bias), bias->name,
                             DPT_ATTRS(DPT_NUMBER("scale", s->bias_gains[i])));
        total = total ? dpt_build(builder, DPT_OP_ADD, DPT_IN(total, bias), bias->name, DPT_NO_ATTRS) : bias;
    }
    dpt_shape shape = DPT_SHAPE(1, 1, 1, 1);
    for (int back = 1; total && back <= total->shape.rank; back++)
        shape.dims[back == rank ? SAMPLE : AXES - back] = total->shape.dims[total->shape.rank - back];
    return total ? dpt_reshaped(builder, total, shape) : NULL;
}

/* Through PyTorch's where(isnan(p), 0, p). */
static const dpt_op *softmax_behind(const dpt_value *weights, bool *out_zeroes)
{
    const dpt_op *where = dpt_mapped_by(weights, "where");
    const dpt_op *test = where ? dpt_mapped_by(DPT_INPUT(where, "a"), "is_nan") : NULL;
    float zero;
    *out_zeroes = test && DPT_INPUT(test, "a") == DPT_INPUT(where, "c") &&
                  dpt_model_constant(DPT_INPUT(where, "b"), &zero) && zero == 0;
    const dpt_op *softmax = dpt_made_by(*out_zeroes ? DPT_INPUT(where, "c") : weights, DPT_OP_SOFTMAX);
    return softmax && dpt_op_int(softmax, "axis") == weights->shape.rank - 1 ? softmax : NULL;
}

static dpt_value *attention(dpt_builder *builder, const dpt_op *op, scores s, bool zeroes)
{
    dpt_value *q = DPT_INPUT(s.product, "a"), *k = DPT_INPUT(s.product, "b"), *v = DPT_INPUT(op, "b");
    bool turns_k = !dpt_op_int(s.product, "transpose_b"), turns_v = dpt_op_int(op, "transpose_b");
    view packed[] = {find_tokens(view_of(q, false), 3, 0, true), find_tokens(view_of(k, turns_k), 3, 1, true),
                     find_tokens(view_of(v, turns_v), 3, 2, false)};
    const view y = view_of(DPT_OUTPUT(op, "y"), false);
    bool is_packed = packed[0].value;
    for (size_t i = 0; i < DPT_COUNT(packed); i++)
        is_packed &= packed[i].value == packed[0].value && !memcmp(packed[i].sizes, y.sizes, sizeof y.sizes);
    s.gain *= is_packed ? packed[0].gain * packed[1].gain : 1;
    q = is_packed ? as_tokens(builder, packed[0], 3) : operand(builder, q, false, &s.gain);
    k = is_packed ? NULL : operand(builder, k, turns_k, &s.gain);
    v = is_packed ? NULL : operand(builder, v, turns_v, NULL);
    dpt_value *bias = bias_of(builder, &s, y.value->shape.rank);
    dpt_value *result = dpt_build(
        builder, DPT_OP_ATTENTION, DPT_IN(q, k, v, bias), y.value->name,
        DPT_ATTRS(DPT_INT("heads", y.sizes[HEAD]), DPT_NUMBER("scale", s.gain), DPT_INT("zeroes_empty_rows", zeroes)));
    if (y.value->shape.rank < AXES)
        return result;
    result = dpt_reshaped(builder, result, DPT_SHAPE(y.sizes[SAMPLE], y.sizes[TOKEN], y.sizes[HEAD], y.sizes[DEPTH]));
    return transposed(builder, result, DPT_SHAPE(SAMPLE, TOKEN, HEAD, DEPTH));
}

/* What OP gives back, if it undoes the Transpose before it. */
static dpt_value *turned_back(const dpt_op *op)
{
    const dpt_op *before = dpt_op_is(op, DPT_OP_TRANSPOSE) ? dpt_made_by(DPT_INPUT(op, "x"), DPT_OP_TRANSPOSE) : NULL;
    for (size_t i = 0; before && i < dpt_op_attr(op, "perm")->count; i++)
        if (dpt_op_attr(before, "perm")->ints[dpt_op_attr(op, "perm")->ints[i]] != (int64_t)i)
            return NULL;
    return before && !DPT_INPUT(before, "x")->state ? DPT_INPUT(before, "x") : NULL;
}

static dpt_value *match(dpt_builder *builder, dpt_op *op, void *context)
{
    matcher *m = context;
    m->is_past_mixer |= op == m->mixer;
    if (!dpt_op_is(op, DPT_OP_MAT_MUL))
        return turned_back(op);
    const dpt_value *weights = DPT_INPUT(op, "a");
    bool zeroes;
    const dpt_op *softmax = softmax_behind(weights, &zeroes);
    scores s = {.gain = 1};
    bool suits = !m->is_past_mixer && softmax && !dpt_op_int(op, "transpose_a") && weights->shape.rank >= AXES - 1 &&
                 weights->shape.rank <= AXES && batch_leads(weights) && weights->split.axis == SAMPLE;
    return suits && find_scores(m, DPT_INPUT(softmax, "x"), &s) ? attention(builder, op, s, zeroes) : NULL;
}

static dpt_status match_all(dpt_graph *graph)
{
    if (!graph->is_of_primitives)
        return DPT_OK;
    bool *trains = DPT_VALUE_TABLE(graph, bool);
    DPT_FOR (value, graph->state_values)
        if (value)
            trains[value->id] = value->state->kind == DPT_PARAMETER;
    DPT_FOR (op, graph->ops)
        for (size_t i = 0; i < op->input_count; i++)
            for (size_t j = 0; op->inputs[i] && trains[op->inputs[i]->id] && j < op->output_count; j++)
                if (op->outputs[j] && !dpt_op_reads_shape(op, i))
                    trains[op->outputs[j]->id] = true;
    return dpt_match_ops(graph, match, &(matcher){trains, graph->values.count, dpt_graph_place(graph).mixer});
}

dpt_status dpt_pass_match_attention(dpt_model *model)
{
    return dpt_model_each_graph(model, match_all);
}
