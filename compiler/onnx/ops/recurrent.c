/* LSTM, GRU and RNN, unrolled. Inside, the batch is always axis 0. */
#include "compiler/onnx/ops/operands.h"

#include <inttypes.h>
#include <strings.h>

enum { MOST_STEPS = 1 << 14, MOST_ACTIVATIONS = 3 };

/* ---- Activations */

typedef enum {
    SIGMOID,
    TANH,
    RELU,
    AFFINE,
    LEAKY_RELU,
    THRESHOLDED_RELU,
    SCALED_TANH,
    HARD_SIGMOID,
    ELU,
    SOFTSIGN,
    SOFTPLUS
} activation_kind;

typedef struct activation {
    activation_kind kind;
    const char *name;
    int parameter_count; /* of alpha and beta */
    float alpha, beta;
} activation;

static const activation activations[] = {
    {SIGMOID, "Sigmoid", 0, 0, 0},
    {TANH, "Tanh", 0, 0, 0},
    {RELU, "Relu", 0, 0, 0},
    {AFFINE, "Affine", 2, 1, 0},
    {LEAKY_RELU, "LeakyRelu", 1, 0.01F, 0},
    {THRESHOLDED_RELU, "ThresholdedRelu", 1, 1, 0},
    {SCALED_TANH, "ScaledTanh", 2, 1, 1},
    {HARD_SIGMOID, "HardSigmoid", 2, 0.2F, 0.5F},
    {ELU, "Elu", 1, 1, 0},
    {SOFTSIGN, "Softsign", 0, 0, 0},
    {SOFTPLUS, "Softplus", 0, 0, 0},
};

static dpt_term *activate(const activation *f, dpt_term *x)
{
    switch (f->kind) {
    case SIGMOID:
        return dpt_each(DPT_OP_SIGMOID, x, DPT_NO_ATTRS);
    case TANH:
        return dpt_each(DPT_OP_TANH, x, DPT_NO_ATTRS);
    case RELU:
        return dpt_each(DPT_OP_RELU, x, DPT_NO_ATTRS);
    case AFFINE:
        return dpt_add(dpt_scale(x, f->alpha), dpt_scalar(x, f->beta));
    case LEAKY_RELU:
        return dpt_apply("prelu", x, dpt_scalar(x, f->alpha), NULL);
    case THRESHOLDED_RELU:
        return dpt_apply("where", dpt_apply("less", dpt_scalar(x, f->alpha), x, NULL), x, dpt_scalar(x, 0));
    case SCALED_TANH:
        return dpt_scale(dpt_each(DPT_OP_TANH, dpt_scale(x, f->beta), DPT_NO_ATTRS), f->alpha);
    case HARD_SIGMOID:
        return dpt_apply("hard_sigmoid", x, dpt_scalar(x, f->alpha), dpt_scalar(x, f->beta));
    case ELU:
        return dpt_each(DPT_OP_ELU, x, DPT_ATTRS(DPT_NUMBER("alpha", f->alpha)));
    case SOFTSIGN:
        return dpt_div(x, dpt_add(dpt_apply("abs", x, NULL, NULL), dpt_scalar(x, 1)));
    case SOFTPLUS:
        break;
    }
    return dpt_apply("softplus", x, NULL, NULL);
}

static activation find_activation(dpt_onnx_node *node, ProtobufCBinaryData text)
{
    const char *name = dpt_arena_format(node->arena, "%.*s", (int)text.len, text.len ? (const char *)text.data : "");
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++)
        if (strcasecmp(activations[i].name, name) == 0)
            return activations[i];
    dpt_fail(node->algebra, "ONNX defines no activation '%.80s'; export the model again", name);
}

/* Replaces the first COUNT in CHOSEN by those that the node names, if it does. */
static void read_activations(dpt_onnx_node *node, activation *chosen, size_t count)
{
    const Onnx__AttributeProto *names = dpt_onnx_attr(node, "activations");
    const Onnx__AttributeProto *alphas = dpt_onnx_attr(node, "activation_alpha");
    const Onnx__AttributeProto *betas = dpt_onnx_attr(node, "activation_beta");
    if (!names)
        return;
    if (names->n_strings < count)
        dpt_fail(node->algebra, "expected %zu activations, found %zu; export the model again", count, names->n_strings);
    for (size_t i = 0, next_alpha = 0, next_beta = 0; i < count; i++) {
        chosen[i] = find_activation(node, names->strings[i]);
        if (chosen[i].parameter_count > 0 && alphas && next_alpha < alphas->n_floats)
            chosen[i].alpha = alphas->floats[next_alpha++];
        if (chosen[i].parameter_count > 1 && betas && next_beta < betas->n_floats)
            chosen[i].beta = betas->floats[next_beta++];
    }
}

/* ---- One step */

/* Each is [batch, width]. Only an LSTM has c. */
typedef struct state {
    dpt_term *h, *c;
} state;

/* The weights and settings of one direction. */
typedef struct cell {
    int64_t width;
    const activation *f;                   /* the specification's f, g and h */
    dpt_term *least, *most;                /* of a gate's input, or NULL */
    bool is_variant;                       /* see cell_kind */
    dpt_term *recurrence;                  /* transposed, for the gates that read h as it is */
    dpt_term *late_recurrence, *late_bias; /* of a GRU's hidden gate: what waits for the reset gate, or NULL */
    dpt_term *peepholes[3];
} cell;

/* COUNT gates from FIRST on, of all that lie along the last axis of X. */
static dpt_term *gates(const cell *unit, dpt_term *x, int first, int count)
{
    return dpt_slice(x, -1, first * unit->width, count * unit->width, 1);
}

static dpt_term *open_gate(const cell *unit, int function, dpt_term *x)
{
    return activate(&unit->f[function], unit->most ? dpt_apply("clip", x, unit->least, unit->most) : x);
}

/* In each step, X is the input's part of all gates, with their biases. */
static state rnn_step(const cell *unit, dpt_term *x, state old)
{
    return (state){.h = open_gate(unit, 0, dpt_add(x, dpt_matmul(old.h, unit->recurrence)))};
}

static state gru_step(const cell *unit, dpt_term *x, state old)
{
    enum { UPDATE, RESET, HIDDEN };
    dpt_term *early = dpt_matmul(old.h, unit->recurrence);
    dpt_term **both = dpt_cut(open_gate(unit, 0, dpt_add(gates(unit, x, UPDATE, 2), early)), 1, 2);
    dpt_term *update = both[UPDATE], *reset = both[RESET];
    dpt_term *late = dpt_matmul(unit->is_variant ? old.h : dpt_mul(reset, old.h), unit->late_recurrence);
    if (unit->late_bias)
        late = dpt_add(late, unit->late_bias);
    if (unit->is_variant)
        late = dpt_mul(reset, late);
    dpt_term *hidden = open_gate(unit, 1, dpt_add(gates(unit, x, HIDDEN, 1), late));
    return (state){.h = dpt_add(hidden, dpt_mul(update, dpt_sub(old.h, hidden)))};
}

static dpt_term *lstm_gate(const cell *unit, dpt_term **sums, int gate, dpt_term *c)
{
    dpt_term *sum = sums[gate];
    return open_gate(unit, 0, unit->peepholes[gate] ? dpt_add(sum, dpt_mul(c, unit->peepholes[gate])) : sum);
}

static state lstm_step(const cell *unit, dpt_term *x, state old)
{
    enum { INPUT, OUTPUT, FORGET, CELL, GATE_COUNT };
    dpt_term **sums = dpt_cut(dpt_add(x, dpt_matmul(old.h, unit->recurrence)), 1, GATE_COUNT);
    dpt_term *input = lstm_gate(unit, sums, INPUT, old.c);
    dpt_term *forget = unit->is_variant ? dpt_sub(dpt_scalar(input, 1), input) : lstm_gate(unit, sums, FORGET, old.c);
    dpt_term *kept = dpt_mul(forget, old.c);
    dpt_term *c = dpt_add(kept, dpt_mul(input, open_gate(unit, 1, sums[CELL])));
    dpt_term *output = lstm_gate(unit, sums, OUTPUT, c);
    return (state){dpt_mul(output, activate(&unit->f[2], c)), c};
}

/* ---- All steps */

typedef struct cell_kind {
    state (*step)(const cell *unit, dpt_term *x, state old);
    int gate_count, activation_count;
    activation_kind defaults[MOST_ACTIVATIONS];
    const char *variant; /* the attribute that changes the step */
} cell_kind;

static const cell_kind rnn = {rnn_step, 1, 1, {TANH}, NULL};
static const cell_kind gru = {gru_step, 3, 2, {SIGMOID, TANH}, "linear_before_reset"};
static const cell_kind lstm = {lstm_step, 4, 3, {SIGMOID, TANH, TANH}, "input_forget"};

typedef struct layer {
    dpt_onnx_node *node;
    const cell_kind *kind;
    dpt_term *x; /* [batch, step, input] */
    int64_t batch, steps, directions, width;
    bool is_batch_first;
    activation activations[2 * MOST_ACTIVATIONS];
} layer;

/* One DIRECTION of the input NAME, in which each has SHAPE; NULL if it is absent. */
static dpt_term *weights_of(const layer *whole, const char *name, int direction, dpt_shape shape)
{
    dpt_shape all = {shape.rank + 1, {whole->directions, shape.dims[0], shape.dims[1]}};
    dpt_term *weights = dpt_onnx_optional_shaped(whole->node, name, all);
    return weights ? dpt_onnx_at(weights, 0, direction) : NULL;
}

static dpt_term *first_state(const layer *whole, const char *name, int direction)
{
    dpt_shape shape = whole->is_batch_first ? DPT_SHAPE(whole->batch, whole->directions, whole->width)
                                            : DPT_SHAPE(whole->directions, whole->batch, whole->width);
    dpt_term *given = dpt_onnx_optional_shaped(whole->node, name, shape);
    return given ? dpt_onnx_at(given, whole->is_batch_first, direction)
                 : dpt_expand(dpt_scalar(whole->x, 0), DPT_SHAPE(whole->batch, whole->width));
}

static cell make_cell(const layer *whole, int direction)
{
    const cell_kind *kind = whole->kind;
    cell unit = {.width = whole->width,
                 .f = whole->activations + (ptrdiff_t)direction * kind->activation_count,
                 .is_variant = kind->variant && dpt_onnx_int(whole->node, kind->variant, 0)};
    if (dpt_onnx_attr(whole->node, "clip")) {
        unit.most = dpt_scalar(whole->x, dpt_onnx_float(whole->node, "clip", 0));
        unit.least = dpt_scale(unit.most, -1);
    }
    dpt_term *r = weights_of(whole, "R", direction, DPT_SHAPE(kind->gate_count * unit.width, unit.width));
    if (kind == &gru) {
        unit.late_recurrence = dpt_move_axis(dpt_slice(r, 0, 2 * unit.width, unit.width, 1), 0, 1);
        r = dpt_slice(r, 0, 0, 2 * unit.width, 1);
    }
    unit.recurrence = dpt_move_axis(r, 0, 1);
    dpt_term *peepholes = weights_of(whole, "P", direction, DPT_SHAPE(3 * unit.width));
    for (int gate = 0; peepholes && gate < 3; gate++)
        unit.peepholes[gate] = gates(&unit, peepholes, gate, 1);
    return unit;
}

/* The input's part of the gates at all steps, with every bias but the one that it leaves in UNIT. */
static dpt_term *weigh_inputs(const layer *whole, int direction, cell *unit)
{
    int count = whole->kind->gate_count;
    dpt_term *w = weights_of(whole, "W", direction, DPT_SHAPE(count * unit->width, whole->x->shape.dims[2]));
    dpt_term *biases = weights_of(whole, "B", direction, DPT_SHAPE(2 * unit->width * count));
    if (!biases)
        return dpt_matmul(whole->x, dpt_move_axis(w, 0, 1));
    dpt_term *recurrent = gates(unit, biases, count, count);
    if (whole->kind == &gru) {
        unit->late_bias = gates(unit, recurrent, 2, 1);
        recurrent = dpt_pad(gates(unit, recurrent, 0, 2), 0, 0, unit->width, dpt_scalar(biases, 0));
    }
    dpt_term *bias = dpt_add(gates(unit, biases, 0, count), recurrent);
    return dpt_add(dpt_matmul(whole->x, dpt_move_axis(w, 0, 1)), bias);
}

/* Gives all outputs, [batch, step, width]. A row whose sequence has ended keeps its state, and gives 0. */
static dpt_term *unroll(const layer *whole, int direction, bool is_reversed, state *out_last)
{
    dpt_term *lengths = dpt_onnx_optional_shaped(whole->node, "sequence_lens", DPT_SHAPE(whole->batch));
    cell unit = make_cell(whole, direction);
    dpt_term **steps = dpt_cut(weigh_inputs(whole, direction, &unit), 1, whole->steps);
    state now = {first_state(whole, "initial_h", direction), first_state(whole, "initial_c", direction)};
    for (int64_t i = 0; i < whole->steps; i++) {
        int64_t step = is_reversed ? whole->steps - 1 - i : i;
        state next = whole->kind->step(&unit, dpt_squeeze(steps[step], 1), now);
        dpt_term *y = next.h;
        if (lengths) {
            dpt_term *is_live = dpt_apply("less", dpt_scalar(lengths, (double)step), dpt_unsqueeze(lengths, 1), NULL);
            y = dpt_apply("where", is_live, y, dpt_scalar(y, 0));
            next.h = dpt_apply("where", is_live, next.h, now.h);
            next.c = next.c ? dpt_apply("where", is_live, next.c, now.c) : NULL;
        }
        steps[step] = dpt_unsqueeze(y, 1);
        now = next;
    }
    *out_last = now;
    return dpt_concat((dpt_terms){steps, (size_t)whole->steps}, 1);
}

static layer read_layer(dpt_onnx_node *node, const cell_kind *kind, int directions)
{
    layer whole = {node, kind, .directions = directions, .is_batch_first = dpt_onnx_int(node, "layout", 0)};
    whole.x = dpt_move_axis(dpt_onnx_ranked(node, "X", 3, 3), !whole.is_batch_first, 0);
    whole.batch = whole.x->shape.dims[0];
    whole.steps = whole.x->shape.dims[1];
    if (whole.steps < 1 || whole.steps > MOST_STEPS)
        dpt_fail(node->algebra, "expected 1 to %d steps, found %" PRId64 "; check --input", MOST_STEPS, whole.steps);
    dpt_onnx_input(node, "W");
    whole.width = dpt_onnx_ranked(node, "R", 3, 3)->shape.dims[2];
    if (dpt_onnx_int(node, "hidden_size", whole.width) != whole.width)
        dpt_fail(node->algebra, "expected the hidden_size %" PRId64 ", as in its input 'R'; export the model again",
                 whole.width);
    int count = directions * kind->activation_count;
    for (int i = 0; i < count; i++)
        whole.activations[i] = activations[kind->defaults[i % kind->activation_count]];
    read_activations(node, whole.activations, (size_t)count);
    return whole;
}

/* The one or two PARTS, along a new axis before their last; the batch then goes to where the layout has it. */
static dpt_term *join_directions(const layer *whole, dpt_term *const parts[2])
{
    int axis = parts[0]->shape.rank - 1;
    dpt_term *all = dpt_unsqueeze(parts[0], axis);
    if (parts[1])
        all = dpt_concat(DPT_TERMS(all, dpt_unsqueeze(parts[1], axis)), axis);
    return whole->is_batch_first ? all : dpt_move_axis(all, 0, axis);
}

static dpt_term *import_recurrent(dpt_onnx_node *node)
{
    const char *type = node->op->type, *way = dpt_onnx_choice(node, "direction", "forward reverse bidirectional");
    const cell_kind *kind = dpt_equal(type, "LSTM") ? &lstm : dpt_equal(type, "GRU") ? &gru : &rnn;
    int directions = dpt_equal(way, "bidirectional") ? 2 : 1;
    layer whole = read_layer(node, kind, directions);
    dpt_term *y[2] = {0}, *h[2] = {0}, *c[2] = {0};
    for (int direction = 0; direction < directions; direction++) {
        state last;
        y[direction] = unroll(&whole, direction, direction || dpt_equal(way, "reverse"), &last);
        h[direction] = last.h;
        c[direction] = last.c;
    }
    dpt_onnx_give(node, 1, join_directions(&whole, h));
    if (kind == &lstm)
        dpt_onnx_give(node, 2, join_directions(&whole, c));
    return join_directions(&whole, y);
}

const dpt_onnx_op dpt_onnx_recurrent_ops[] = {
    {"GRU", import_recurrent, .inputs = "X W R B sequence_lens initial_h"},
    {"LSTM", import_recurrent, .inputs = "X W R B sequence_lens initial_h initial_c P"},
    {"RNN", import_recurrent, .inputs = "X W R B sequence_lens initial_h"},
    {0},
};
