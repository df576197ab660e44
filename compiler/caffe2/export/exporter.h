/* What the files of the Caffe2 exporter share. It works in three stages: it spells one device's ops in stock ops, still
 * on SSA values; gives each value a blob; and writes each op once for each device. */
#ifndef DPT_COMPILER_CAFFE2_EXPORT_EXPORTER_H
#define DPT_COMPILER_CAFFE2_EXPORT_EXPORTER_H

#include "compiler/caffe2/export/export.h"

/* The nets of the plan, in the order that they run. Without --accumulate, a whole step is in DPT_NET_BATCH. */
typedef enum { DPT_NET_INIT, DPT_NET_CLEAR, DPT_NET_BATCH, DPT_NET_UPDATE, DPT_NET_COUNT } dpt_stock_net;

typedef struct dpt_stock_blob {
    const char *name; /* without the device's prefix */
    dpt_state *state;
    dpt_value *holds; /* while blobs are assigned */
    bool is_shared;   /* only the first device has it */
} dpt_stock_blob;

/* An op as Caffe2 has it: no operand is absent, and it knows every attribute. */
typedef struct dpt_stock_op {
    const char *type;
    dpt_value_list inputs, outputs;
    dpt_attrs attrs;
    dpt_attrs *device_attrs; /* more of them, for each device; or NULL */
    const dpt_array *values; /* of a GivenTensorFill */
    const char *outside;     /* it reads this blob too, which has no device and is not the plan's */
    const char *in_place;    /* pairs of digits: that input must be that output */
    bool is_unknown;         /* so it is in place exactly where the user's op was */
    bool is_shared;          /* only the first device runs it, and all read its outputs */
    bool is_collective;
    dpt_stock_blob **reads, **writes;
} dpt_stock_op;

typedef DPT_VEC(dpt_stock_op *) dpt_stock_ops;

typedef struct dpt_exporter {
    dpt_model *model;
    const dpt_caffe2_job *job;
    dpt_arena *arena;
    dpt_stock_ops nets[DPT_NET_COUNT];
    dpt_map told;
    /* Where new ops and values go, and what those values are named after. */
    dpt_stock_net net;
    const char *stem;
    int first_scratch[2]; /* in the init graph and in the step, the first value id that is the exporter's own */
    int first_fresh;      /* the first id made for the op that is being spelt */
} dpt_exporter;

static inline dpt_graph *dpt_stock_graph(const dpt_exporter *e, dpt_stock_net net)
{
    return net == DPT_NET_INIT ? e->model->init : e->model->step;
}

/* Adds an op. Absent inputs are skipped, and each absent output gets a scratch value. */
dpt_stock_op *dpt_stock_add(dpt_exporter *e, const char *type, dpt_values inputs, dpt_values outputs, dpt_attrs attrs);
/* The same with one new output. */
dpt_value *dpt_stock(dpt_exporter *e, const char *type, dpt_values inputs, dpt_attrs attrs);
dpt_value *dpt_stock_unary(dpt_exporter *e, const char *type, dpt_value *x);
/* With NumPy's broadcasting, and with B lined up with A from AXIS. */
dpt_value *dpt_stock_binary(dpt_exporter *e, const char *type, dpt_value *a, dpt_value *b);
dpt_value *dpt_stock_along(dpt_exporter *e, const char *type, dpt_value *a, dpt_value *b, int64_t axis);
dpt_value *dpt_stock_fill(dpt_exporter *e, dpt_shape shape, double value);
dpt_value *dpt_stock_fill_like(dpt_exporter *e, dpt_value *model, double value);
dpt_value *dpt_stock_reshape(dpt_exporter *e, dpt_value *x, dpt_shape shape);
dpt_value *dpt_stock_cast(dpt_exporter *e, dpt_value *x, dpt_type type);
dpt_value *dpt_stock_affine(dpt_exporter *e, dpt_value *x, double scale, double shift); /* X itself, for 1 and 0 */
dpt_value *dpt_stock_reciprocal(dpt_exporter *e, dpt_value *x);                         /* 0 where X is 0 */
/* An Allreduce or a Broadcast of X, which becomes OUTPUT. A NULL OUTPUT is made. */
dpt_value *dpt_stock_collective(dpt_exporter *e, const char *type, dpt_value *x, dpt_value *output);
/* Makes RESULT the value of OUTPUT, if that is present. */
void dpt_stock_finish(dpt_exporter *e, dpt_value *output, dpt_value *result);
/* Those of OP's attributes that NAMES lists. */
dpt_attrs dpt_stock_attrs(dpt_exporter *e, const dpt_op *op, const char *names);
/* Adds a line to the model's differences, once. */
void dpt_stock_differs(dpt_exporter *e, const char *how);

/* Spells OP for one device, or says why stock Caffe2 cannot run it. */
typedef dpt_status dpt_spelling(dpt_exporter *e, const dpt_op *op);
DPT_MUST_USE dpt_spelling dpt_spell;
/* layers.c */
dpt_spelling dpt_spell_fc, dpt_spell_conv, dpt_spell_pool, dpt_spell_dropout, dpt_spell_batch_norm,
    dpt_spell_batch_norm_gradient, dpt_spell_channel_moments, dpt_spell_running_moments;
/* losses.c */
dpt_spelling dpt_spell_softmax, dpt_spell_softmax_loss, dpt_spell_accuracy, dpt_spell_label_mask,
    dpt_spell_sigmoid_loss, dpt_spell_hinge, dpt_spell_contrastive;
/* updates.c */
dpt_spelling dpt_spell_learning_rate, dpt_spell_update, dpt_spell_accumulate;

/* This device's ROWS of WHOLE, whose shape is known. */
void dpt_stock_take_rows(dpt_exporter *e, dpt_value *whole, dpt_value *rows);
/* Has Caffe2 read the step's inputs where it can, and tells the user to feed the others. */
DPT_MUST_USE dpt_status dpt_stock_read_inputs(dpt_exporter *e);
/* A blob of the user's net, less the prefix of a net that was built for the first device. */
static inline const char *dpt_stock_local_name(const char *name)
{
    return dpt_starts_with(name, "gpu_0/") ? name + strlen("gpu_0/") : name;
}

/* Sets each op's `reads` and `writes`, and adds the copies that keep values from being overwritten too early. */
void dpt_stock_assign_blobs(dpt_exporter *e);
DPT_MUST_USE dpt_status dpt_stock_write(const dpt_exporter *e, const char *path);

#endif
