/* Operands and attributes for any op, found from its signature alone: they are drawn at random, the same in every run,
 * until its shape rule takes them. So a test that goes through the table covers a new op unasked. */
#ifndef DPT_TEST_SUPPORT_CASES_H
#define DPT_TEST_SUPPORT_CASES_H

#include "test/support/rig.h"

typedef struct op_case {
    tensors inputs;
    dpt_names outputs; /* NULL for one that is absent */
    dpt_attrs attrs;
} op_case;

/* A text attribute chooses among the things that an op does. These are all the choices, one attribute each. */
dpt_attrs forms_of(dpt_op_kind kind);
/* Most axes have a size of 4, so that a rule which takes one for another is not saved by their sizes. Floats lie
 * between 0.5 and 1.5, and integers are 0 or 1, but for an index. It has the attribute FORM, unless that is NULL. It
 * lasts until the program ends. */
op_case draw_case(dpt_op_kind kind, const dpt_attr *form);
/* A bit for each input that is read as floats. */
unsigned trainable(dpt_op_kind kind, op_case c);
bool has_gradient_rule(dpt_op_kind kind);

#endif
