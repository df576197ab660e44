/* Builds a graph, runs it in a session and gives back its outputs. A program that uses it takes the name of a back end
 * as its one optional argument. */
#ifndef DPT_TEST_SUPPORT_RIG_H
#define DPT_TEST_SUPPORT_RIG_H

#include "compiler/ir/model.h"
#include "compiler/ops/rules.h"
#include "runtime/session.h"
#include "test/support/check.h"

/* Row-major, with the elements of every type held as doubles. It lasts until rig_end. */
typedef struct tensor {
    dpt_type type;
    dpt_shape shape;
    int64_t count;
    double *at;
    double tolerance; /* of an expected result, as a share of its largest element or of 1 */
} tensor;

typedef struct tensors {
    tensor *const *items;
    size_t count;
} tensors;

/* NULL stands for an optional operand that is absent. */
#define TENSORS(...) DPT_LIST(tensors, tensor *, __VA_ARGS__)
#define EACH(i, of) for (int64_t i = 0; i < (of)->count; i++)
#define INTS(name, ...) DPT_INTS(name, ((int64_t[]){__VA_ARGS__}), DPT_COUNT(((int64_t[]){__VA_ARGS__})))

tensor *zeros(dpt_shape shape);
tensor *typed(dpt_type type, tensor *t);
tensor *copy_of(const tensor *t);
tensor *scalar(double value);
/* Uniform floats, the same in every run; noise is from -1 to 1. */
tensor *between(dpt_shape shape, double low, double high);
tensor *noise(dpt_shape shape);
tensor *labels(dpt_shape shape, int64_t classes);
/* The element AT of T once it is broadcast to SHAPE. */
double stretched(const tensor *t, const dpt_shape *shape, int64_t at);
/* The elements in the tensor's own type, and the reverse. */
void *bytes_of(const tensor *t);
void set_bytes(tensor *t, const void *bytes);

void rig_begin(int argc, char **argv);
/* Whether a pass replaces every such op, so that none has a kernel. */
bool rig_is_lowered(dpt_op_kind kind);
/* Fails unless each row of the op table from FIRST to before END has a kernel, and has been the op under test. */
void rig_check_rows(dpt_op_kind first, dpt_op_kind end);
int rig_end(void);

typedef struct rig {
    dpt_model *model;
    dpt_builder builder; /* of the step */
    DPT_VEC(const tensor *) states;
    dpt_backend_options backend;
    dpt_plan plan;
    dpt_session *session;
} rig;

void rig_open(rig *out_rig);
/* A state, which every run starts by setting to T. */
dpt_value *rig_state(rig *r, const tensor *t);
/* Adds the op under test. */
dpt_op *rig_op(rig *r, dpt_op_kind kind, dpt_values inputs, dpt_names outputs, dpt_attrs attrs);
/* Gives the index to fetch it by. */
size_t rig_output(rig *r, dpt_value *value);
/* One update, always the first. The graph is complete from then on. */
void rig_run(rig *r, bool wants_stop);
/* The same, for an update that may fail. */
dpt_status rig_try(rig *r, bool wants_stop);
/* It lasts until rig_close. */
tensor *rig_fetch(rig *r, size_t index);
void rig_close(rig *r);

/* For a failure's message. */
const char *rig_describe(dpt_op_kind kind, tensors inputs, dpt_attrs attrs);
/* Fails, naming WHAT, unless the two have one type and shape, and agree within EXPECTED's tolerance. */
void rig_compare(const char *what, const tensor *found, const tensor *expected);

/* Runs one op with its images in each layout, on one thread and on several, with the back end's own kernels and
 * without. Where its inputs are needed afterwards, they must be unchanged. */
void expect_op(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, tensors expected);
/* The same, for outputs that are not known beforehand. All the runs must agree. */
tensors run_op(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, size_t output_count);
/* The op, in that narrow TYPE with some or all of the operands that may have it, gives what it does for floats. */
void expect_narrow(dpt_type type, dpt_op_kind kind, tensors inputs, dpt_attrs attrs, dpt_names outputs);
/* The op's shape rule must refuse these, with WORDS in its message. */
void expect_refusal(dpt_op_kind kind, tensors inputs, dpt_attrs attrs, const char *words);

#endif
